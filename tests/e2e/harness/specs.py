"""Specs of runs on the sample images. Keyword arguments are further fields of the spec."""

import textwrap

from cluster.api import Json

BUSYBOX = "busybox"
PYTHON = "python:3-slim"
NODE_JS = "node:slim"


def shell(script: str, **fields: object) -> Json:
    return {"image": BUSYBOX, "command": ["sh"], "script": textwrap.dedent(script), **fields}


def python(script: str, **fields: object) -> Json:
    return {"image": PYTHON, "command": ["python3"], "script": textwrap.dedent(script), **fields}
