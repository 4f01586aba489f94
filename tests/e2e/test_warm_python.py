"""A restored, already started Python acts as a new one, and no two clones share their luck."""

import calendar
import json
import textwrap
import time

import pytest

from cluster import pandas_image
from harness import PYTHON
from python_cases import QUICK, THOROUGH, Case

CLONES = 8
LATE_SECONDS = 30
# Any PYTHON* variable could change how the interpreter starts, so the run gets a new one.
FORCE_NEW = {"name": "PYTHON_NEW_INTERPRETER", "value": "1"}
# Nothing imports colorsys by itself, so only the warm interpreter has it.
PRELOAD = ["colorsys", "random", "ssl", "tempfile", "threading", "uuid"]
SAY_IF_WARM = 'print("colorsys" in __import__("sys").modules, flush=True)\n'
OBSERVED = ("reason", "exitCode", "stdout", "stderr")

DRAWS = {
    "os.urandom": "os.urandom(16).hex()",
    "random": "random.random()",
    "uuid": "str(uuid.uuid4())",
    "OpenSSL": "ssl.RAND_bytes(16).hex()",
    "tempfile": "tempfile.mktemp()",
}


@pytest.fixture(scope="module")
def template(module_namespace):
    spec = {"image": PYTHON, "command": ["python3"], "preload": PRELOAD}
    return module_namespace.templates.create(spec)


def compare(namespace, template, case):
    script = case.source if case.warm is None else SAY_IF_WARM + case.source
    spec = {"template": template, "script": script, **case.fields}
    forced = {**spec, "env": [*spec.get("env", []), FORCE_NEW]}
    statuses = namespace.run_all({"usual": spec, "new": forced})
    usual, new = ({key: status.get(key, "") for key in OBSERVED} for status in statuses.values())
    assert new["exitCode"] == case.exit_code, statuses["new"]
    if case.warm is not None:
        for seen, warm in ((usual, case.warm), (new, False)):
            first_line, _, seen["stdout"] = seen["stdout"].partition("\n")
            assert first_line == str(warm), statuses
    # A long output is cut at a place that the first line's length moves.
    if statuses["new"].get("truncated"):
        usual["stdout"], new["stdout"] = usual["stdout"][-1000:], new["stdout"][-1000:]
        assert statuses["usual"]["stdoutBytes"] == statuses["new"]["stdoutBytes"] - 1
    assert usual == new


@pytest.mark.parametrize(
    "name", [*QUICK, *(pytest.param(name, marks=pytest.mark.long) for name in THOROUGH)]
)
def test_a_script_sees_what_it_would_in_a_new_interpreter(module_namespace, template, name):
    compare(module_namespace, template, (QUICK | THOROUGH)[name])


def assert_clones_differ(namespace, template, modules, draws):
    values = ", ".join(f"{name!r}: {expression}" for name, expression in draws.items())
    script = f"{SAY_IF_WARM}import json, os, {', '.join(modules)}\nprint(json.dumps({{{values}}}))"
    spec = {"template": template, "script": script}
    drawn = []
    for status in namespace.run_all(dict.fromkeys(range(CLONES), spec)).values():
        assert status["phase"] == "Succeeded", status
        warm, line = status["stdout"].splitlines()
        assert (warm, status["startedFrom"]) == ("True", "Snapshot")
        drawn.append(json.loads(line))
    distinct = {name: len({clone[name] for clone in drawn}) for name in draws}
    assert distinct == dict.fromkeys(draws, CLONES)


def test_clones_draw_different_random_values(module_namespace, template):
    assert_clones_differ(module_namespace, template, PRELOAD, DRAWS)


@pytest.mark.long
def test_clones_differ_even_if_a_preloaded_module_drew_before_the_snapshot(namespace):
    prepare = """
        cat >/usr/lib/python3.11/eager.py <<END
        import numpy.random, random, ssl, tempfile, uuid
        from random import random as bound
        from numpy.random import rand
        own, seeded = random.Random(), random.Random(7)
        own_numpy, seeded_numpy = numpy.random.default_rng(), numpy.random.default_rng(7)
        legacy_numpy = numpy.random.RandomState()
        random.gauss(0, 1), numpy.random.normal()
        ssl.RAND_bytes(1), tempfile.mktemp(), uuid.uuid1()
        END
        """
    modules = [*PRELOAD, "numpy", "pandas", "eager"]
    spec = {"image": pandas_image.publish(), "prepare": textwrap.dedent(prepare)}
    template = namespace.templates.create({**spec, "preload": modules})
    draws = {
        # These two keep a spare value from their last draw.
        "random.gauss": "random.gauss(0, 1)",
        "numpy normal": "numpy.random.normal()",
        **DRAWS,
        "bound method": "eager.bound()",
        "numpy bound method": "eager.rand()",
        "numpy generator": "numpy.random.default_rng().random()",
        "own generator": "eager.own.random()",
        "own numpy generator": "eager.own_numpy.random()",
        "legacy numpy generator": "eager.legacy_numpy.rand()",
        "pandas": "pandas.Series(range(1000)).sample(5).to_json()",
    }
    assert_clones_differ(namespace, template, modules, draws)

    seeded = "import eager; print(eager.seeded.random(), eager.seeded_numpy.random())"
    compare(namespace, template, Case(seeded))


@pytest.mark.long
def test_the_clock_is_right_after_a_late_restore(module_namespace, template, node):
    conditions = module_namespace.templates.get(template)["status"]["conditions"]
    [ready] = (item["lastTransitionTime"] for item in conditions if item["type"] == "Ready")
    saved = calendar.timegm(time.strptime(ready, "%Y-%m-%dT%H:%M:%SZ"))
    time.sleep(max(0, saved + LATE_SECONDS + 1 - time.time()))

    def node_time():
        return float(node.shell("python3 -S -c 'import time; print(time.time())'").stdout)

    before = node_time()
    status = module_namespace.run(
        {"template": template, "script": "import time; print(time.time())"}
    )
    assert status["startedFrom"] == "Snapshot"
    assert before - 1 <= float(status["stdout"]) <= node_time() + 1
