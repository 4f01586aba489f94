"""One leg of the floor: answers each run in a given phase with a given status, and does no more.

It runs as a plain script, on the node too. Its settings are the first line of stdin, and it ends
with stdin. It prints "watching", then for each write the milliseconds that Python took over it.
"""

import http.client
import json
import os
import socket
import ssl
import sys
import threading
import time
from typing import Any


def serve(settings: dict[str, Any]) -> None:
    context = ssl.create_default_context(cadata=settings["authority"])
    headers = f"Host: localhost\r\nAuthorization: Bearer {settings['token']}\r\n"

    def connect() -> ssl.SSLSocket:
        plain = socket.create_connection(("127.0.0.1", settings["port"]))
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return context.wrap_socket(plain, server_hostname="127.0.0.1")

    watch, writer = connect(), connect()
    # HTTP/1.0 has no chunks to take apart.
    watch.sendall(f"GET {settings['watch']} HTTP/1.0\r\n{headers}\r\n".encode())
    events = watch.makefile("rb")
    if b" 200 " not in (status_line := events.readline()):
        raise RuntimeError(status_line)
    http.client.parse_headers(events)
    print("watching", flush=True)

    for line in events:
        began = time.perf_counter()
        run = json.loads(line)["object"]
        if run.get("status", {}).get("phase") != settings["phase"]:
            continue
        body = json.dumps(
            [
                {"op": "test", "path": "/metadata/uid", "value": run["metadata"]["uid"]},
                {"op": "add", "path": "/status", "value": settings["status"]},
            ]
        )
        request = (
            f"PATCH {settings['runs']}/{run['metadata']['name']}/status HTTP/1.1\r\n{headers}"
            "Content-Type: application/json-patch+json\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}"
        ).encode()
        own_time = time.perf_counter() - began
        writer.sendall(request)
        response = http.client.HTTPResponse(writer)
        response.begin()
        answer = response.read()
        if response.status != 200:
            raise RuntimeError(answer)
        print(own_time * 1000, flush=True)


def _exit_with_stdin() -> None:
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    first_line = sys.stdin.readline()
    threading.Thread(target=_exit_with_stdin, daemon=True).start()
    serve(json.loads(first_line))
