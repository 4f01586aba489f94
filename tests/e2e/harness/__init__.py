"""What end-to-end tests use to drive the local cluster. The fixtures are in tests/conftest.py.

    def test_hello(namespace):
        status = namespace.run(python("print(1)", limits={"memory": "128Mi"}))
        assert status["stdout"] == "1\\n"

Objects are plain dicts, as the API server gives them. Depends on `cluster` and pytest.
"""

from cluster.api import Api, ApiError, Json, holds
from cluster.chart import CHART, RELEASE, helm, kubectl
from cluster.chart import NAMESPACE as SYSTEM_NAMESPACE
from cluster.commands import eventually
from cluster.paths import CHECKOUT
from harness.namespace import POLICIES, Namespace
from harness.specs import BUSYBOX, NODE_JS, PYTHON, python, shell

__all__ = [
    "BUSYBOX",
    "CHART",
    "CHECKOUT",
    "NODE_JS",
    "POLICIES",
    "PYTHON",
    "RELEASE",
    "SYSTEM_NAMESPACE",
    "Api",
    "ApiError",
    "Json",
    "Namespace",
    "eventually",
    "helm",
    "holds",
    "kubectl",
    "python",
    "shell",
]
