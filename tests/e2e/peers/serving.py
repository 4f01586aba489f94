"""What the servers share: an address, a thread for each client, and a list of what they saw."""

import socket
import socketserver
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

ADDRESS = "127.0.0.1"
# Only a failing test waits it out.
PATIENCE = 300.0

Entry = TypeVar("Entry")
Server = TypeVar("Server", bound=socketserver.BaseServer)


class Record(Generic[Entry]):
    """Servers add to it, and tests read it or wait on it."""

    def __init__(self) -> None:
        self._entries: list[Entry] = []
        self._changed = threading.Condition()

    def add(self, entry: Entry) -> None:
        with self._changed:
            self._entries.append(entry)
            self._changed.notify_all()

    def __iter__(self) -> Iterator[Entry]:
        with self._changed:
            return iter(list(self._entries))

    def wait(
        self, wanted: Callable[[Entry], object], count: int = 1, timeout: float = PATIENCE
    ) -> list[Entry]:
        """Returns the wanted entries, once there are `count` of them."""
        with self._changed:
            self._changed.wait_for(lambda: len(list(filter(wanted, self))) >= count, timeout)
            found = list(filter(wanted, self))
        if len(found) < count:
            raise TimeoutError(f"{len(found)} of {count} came; the last were {list(self)[-10:]}")
        return found


class TcpServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    block_on_close = False
    request_queue_size = 256

    def __init__(self, handler: type[socketserver.BaseRequestHandler]) -> None:
        super().__init__((ADDRESS, 0), handler)
        self.port: int = self.socket.getsockname()[1]

    def get_request(self) -> tuple[socket.socket, object]:
        client, address = self.socket.accept()
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return client, address

    def handle_error(self, request: object, client_address: object) -> None:
        # Many tests end with a connection that is cut.
        if not isinstance(sys.exc_info()[1], OSError):
            traceback.print_exc()


@contextmanager
def running(server: Server) -> Iterator[Server]:
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
