"""Each file in manifests/examples does what it says, through the commands that the docs give."""

import json

import pytest

from harness import CHECKOUT

EXAMPLES = CHECKOUT / "manifests/examples"
RESULTS = {
    "hello": ("Completed", "Hello from a microVM\nThe sum of 1 to 100 is 5050\n"),
    "javascript": ("Completed", "Squares: 1 4 9 16\n"),
    "shell": ("Completed", "Hello, world, from Linux\n"),
    "limits": ("Timeout", "Looping forever\n"),
    "secrets": ("Completed", "The token has 16 characters\n"),
    "template": ("Completed", "Median: 3\n"),
    "unprivileged": ("Completed", "User 65534\n/tmp is writable\n/etc is not\n"),
}


@pytest.fixture(scope="module")
def finished(module_namespace):
    module_namespace.kubectl("apply", "-f", str(EXAMPLES))
    module_namespace.kubectl("wait", "--for=condition=Finished", "--timeout=5m", "sbr", "--all")
    return module_namespace


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.yaml")))
def test_the_example_gives_its_result(finished, name):
    status = finished.status(name)
    assert (status["reason"], status["stdout"]) == RESULTS[name], status


def test_kubectl_get_shows_the_result(finished, node):
    header, row = finished.kubectl("get", "sbr", "hello").stdout.splitlines()
    assert header.split() == ["NAME", "PHASE", "REASON", "EXIT", "NODE", "DURATION", "AGE"]
    assert row.split()[:5] == ["hello", "Succeeded", "Completed", "0", node.name]
    assert row.split()[5] == finished.status("hello")["duration"]


def test_the_cli_runs_a_file_on_the_templates_pool(finished, tmp_path):
    finished.templates.wait_ready("python")
    header, row = finished.kubectl("get", "sbt", "python").stdout.splitlines()
    assert header.split() == ["NAME", "READY", "REASON", "POOL", "WARM", "IMAGE", "AGE"]
    assert row.split()[:6] == ["python", "True", "Prepared", "1", "1", "python:3-slim"]

    script = tmp_path / "main.py"
    script.write_text("import sys\nprint('statistics' in sys.modules, sys.argv[1:])\n")
    status = json.loads(finished.cli("run", "--template=python", "--json", str(script), "a").stdout)
    assert (status["startedFrom"], status["stdout"]) == ("Pool", "True ['a']\n")


def test_applying_the_examples_again_changes_no_run(finished):
    before = {name: finished.status(name) for name in RESULTS}
    finished.kubectl("apply", "-f", str(EXAMPLES))
    assert {name: finished.status(name) for name in RESULTS} == before


def test_the_status_has_the_limits_in_force(finished):
    assert finished.status("limits")["limits"] == {
        "timeout": "5s",
        "cpu": "500m",
        "cpuTime": "30s",
        "memory": "64Mi",
        "disk": "16Mi",
        "processes": 16,
        "output": "1Ki",
    }
