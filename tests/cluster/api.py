"""A small client for the Kubernetes API, far cheaper than a kubectl process for each call."""

import http.client
import json
import math
import ssl
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

from cluster import pki, ports
from cluster.commands import ClusterError

Json = dict[str, Any]


class ApiError(ClusterError):
    """The API server's refusal: its HTTP status and its message."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{message} (HTTP {status})")
        self.status = status
        self.message = message


class Api:
    """Acts as the cluster's admin, or as a token's bearer. Keyword arguments form the query."""

    def __init__(self, token: str | None = None) -> None:
        self._token = token

    def get(self, path: str, **query: str) -> Json:
        return self.request("GET", path, query=query)

    def find(self, path: str) -> Json | None:
        return self._unless_missing("GET", path, {})

    def items(self, path: str, **query: str) -> list[Json]:
        return list(self.get(path, **query)["items"])

    def create(self, path: str, body: Json, **query: str) -> Json:
        return self.request("POST", path, body, query=query)

    def replace(self, path: str, body: Json, **query: str) -> Json:
        return self.request("PUT", path, body, query=query)

    def patch(self, path: str, body: Json | list[Json], **query: str) -> Json:
        """A merge patch, or a JSON patch when given a list."""
        kind = "json-patch" if isinstance(body, list) else "merge-patch"
        return self.request("PATCH", path, body, query, f"application/{kind}+json")

    def apply(self, path: str, body: Json) -> Json:
        """Creates or updates, by server-side apply."""
        query = {"fieldManager": "local-cluster", "force": "true"}
        return self.request("PATCH", path, body, query, "application/apply-patch+yaml")

    def delete(self, path: str, **query: str) -> None:
        """What is gone already is no error."""
        self._unless_missing("DELETE", path, query)

    def is_ready(self) -> bool:
        try:
            with self._open("GET", "/readyz"):
                return True
        except (ApiError, OSError):
            return False

    def watch(self, path: str, timeout: float, **query: str) -> Iterator[Json]:
        """Yields a collection's events, as `type` and `object`, until the timeout.

        With no resourceVersion, it starts with an ADDED event for each object that exists.
        """
        if "resourceVersion" not in query:
            listing = self.get(path, **query)
            query["resourceVersion"] = listing["metadata"]["resourceVersion"]
            yield from ({"type": "ADDED", "object": item} for item in listing["items"])
        with self.open_watch(path, timeout, **query) as events:
            yield from events

    @contextmanager
    def open_watch(self, path: str, timeout: float, **query: str) -> Iterator[Iterator[Json]]:
        """Like `watch` from a resourceVersion, but the server is watching before the block runs."""
        deadline = time.monotonic() + timeout
        with ExitStack() as responses:

            def connect() -> http.client.HTTPResponse | None:
                responses.close()
                if (left := math.ceil(deadline - time.monotonic())) <= 0:
                    return None
                query.update(watch="true", timeoutSeconds=str(left))
                opening = self._open("GET", path, query=query, timeout=left + 60)
                return responses.enter_context(opening)

            def events(response: http.client.HTTPResponse | None) -> Iterator[Json]:
                # The server drops a watch that falls behind.
                while response:
                    for line in response:
                        event = json.loads(line)
                        if event["type"] == "ERROR":
                            raise ApiError(event["object"]["code"], event["object"]["message"])
                        query["resourceVersion"] = event["object"]["metadata"]["resourceVersion"]
                        yield event
                    response = connect()

            yield events(connect())

    def pod_token(self, pod: Json, audience: str | None = None) -> str:
        """A token of the pod's service account, bound to the pod, good for an hour."""
        metadata, account = pod["metadata"], pod["spec"]["serviceAccountName"]
        spec = {
            "audiences": [audience] if audience else [],
            "expirationSeconds": 3600,
            "boundObjectRef": {"kind": "Pod", "name": metadata["name"], "uid": metadata["uid"]},
        }
        path = f"/api/v1/namespaces/{metadata['namespace']}/serviceaccounts/{account}/token"
        return str(self.create(path, {"spec": spec})["status"]["token"])

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        query: dict[str, str] | None = None,
        content_type: str = "application/json",
    ) -> Json:
        with self._open(method, path, body, query, content_type) as response:
            return dict(json.load(response))

    def connection(self, timeout: float = 60) -> http.client.HTTPSConnection:
        server = ports.address("kube-apiserver")
        return http.client.HTTPSConnection(server, context=self._tls, timeout=timeout)

    def _unless_missing(self, method: str, path: str, query: dict[str, str]) -> Json | None:
        try:
            return self.request(method, path, query=query)
        except ApiError as error:
            if error.status == http.HTTPStatus.NOT_FOUND:
                return None
            raise

    @contextmanager
    def _open(
        self,
        method: str,
        path: str,
        body: object = None,
        query: dict[str, str] | None = None,
        content_type: str = "application/json",
        timeout: float = 60,
    ) -> Iterator[http.client.HTTPResponse]:
        headers = {"Content-Type": content_type}
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        target = f"{path}?{urlencode(query)}" if query else path
        data = None if body is None else json.dumps(body, ensure_ascii=False).encode()
        with closing(self.connection(timeout)) as connection:
            connection.request(method, target, data, headers)
            response = connection.getresponse()
            if response.status >= 400:
                text = response.read().decode()
                is_status = response.headers.get_content_type() == "application/json"
                raise ApiError(response.status, json.loads(text)["message"] if is_status else text)
            yield response

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=pki.AUTHORITY.certificate)
        if not self._token:
            context.load_cert_chain(pki.ADMIN.certificate, pki.ADMIN.key)
        return context


def holds(status: Json, condition: str) -> bool:
    """Whether the status has that condition, and it is true."""
    conditions = status.get("conditions", [])
    return any(c["type"] == condition and c["status"] == "True" for c in conditions)
