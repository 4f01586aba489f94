"""A TCP relay on loopback that a test can shut, so that requests through it hang."""

import re
import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from harness.node_view import NodeView


class Valve:
    """Relays to `target` while open. While shut it accepts connections and passes nothing."""

    def __init__(self, target: str) -> None:
        host, port = target.rsplit(":", 1)
        self._target = (host, int(port))
        self._open = threading.Event()
        self._open.set()
        self._ended = False
        self._clients: set[socket.socket] = set()
        valve = self

        class Handler(socketserver.BaseRequestHandler):
            def handle(self) -> None:
                valve._relay(self.request)

        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
        self._server.daemon_threads = True
        self.address = f"127.0.0.1:{self._server.server_address[1]}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def shut(self) -> None:
        self._open.clear()

    def open(self) -> None:
        self._open.set()

    def connections(self) -> int:
        """How many clients have not hung up."""
        return sum(not _has_hung_up(client) for client in self._clients.copy())

    def __enter__(self) -> "Valve":
        return self

    def __exit__(self, *_: object) -> None:
        """What is held back is never delivered."""
        self._ended = True
        self.open()
        self._server.shutdown()
        self._server.server_close()

    def _relay(self, client: socket.socket) -> None:
        self._clients.add(client)
        with suppress(OSError), socket.create_connection(self._target) as server:
            back = threading.Thread(target=self._copy, args=(server, client), daemon=True)
            back.start()
            self._copy(client, server)
            back.join()
        self._clients.remove(client)

    def _copy(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and self._open.wait() and not self._ended:
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


@contextmanager
def before_the_api_server(node: NodeView) -> Iterator[tuple[Valve, dict[str, str]]]:
    """A valve, and the environment with which an agent reaches the API server through it."""
    usual = node.shell(f"cat {node.root}/pod/kubeconfig").stdout
    [address] = re.findall(r"https://([0-9.:]+)", usual)
    with Valve(address) as valve:
        path = node.root / "pod" / "kubeconfig-through-valve"
        node.write(path, usual.replace(address, valve.address))
        yield valve, {"KUBECONFIG": str(path)}


def _has_hung_up(client: socket.socket) -> bool:
    established = 1
    try:
        return client.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] != established
    except OSError:
        return True
