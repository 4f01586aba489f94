"""A DNS server that records each query, and gives the answers that a test chooses."""

import ipaddress
import socketserver
import struct
import threading
from dataclasses import dataclass

from peers.serving import ADDRESS, Record

ZONE = "peers.test"
_TYPES = {4: 1, 6: 28}
_HEADER = struct.Struct("!6H")
_ANSWER_FLAGS, _NO_SUCH_NAME = 0x8580, 3
_QUESTION_NAME = 0xC000 | _HEADER.size


@dataclass(frozen=True)
class Query:
    name: str
    type: int


class Dns(socketserver.UDPServer):
    """Each name in ZONE leads to the servers, so it is only ever a rule that stops a client."""

    def __init__(self) -> None:
        super().__init__((ADDRESS, 0), _Handler)
        self.port: int = self.socket.getsockname()[1]
        self.queries = Record[Query]()
        self._addresses: dict[str, list[str]] = {}
        self._next: dict[str, list[str]] = {}
        self._lock = threading.Lock()

    def point(self, name: str, *addresses: str) -> None:
        """With no address, the name does not exist."""
        with self._lock:
            self._addresses[name] = list(addresses)

    def rebind_after_one_answer(self, name: str, address: str) -> None:
        with self._lock:
            self._next[name] = [address]

    def names(self) -> set[str]:
        return {query.name for query in self.queries}

    def answer(self, message: bytes) -> bytes:
        labels, at = [], _HEADER.size
        while length := message[at]:
            labels.append(message[at + 1 : at + 1 + length].decode("latin-1").lower())
            at += 1 + length
        query = Query(".".join(labels), int.from_bytes(message[at + 1 : at + 3], "big"))
        self.queries.add(query)
        addresses, records = self._look_up(query)
        flags = _ANSWER_FLAGS | (0 if addresses else _NO_SUCH_NAME)
        header = _HEADER.pack(int.from_bytes(message[:2], "big"), flags, 1, len(records), 0, 0)
        return b"".join([header, message[_HEADER.size : at + 5], *records])

    def _look_up(self, query: Query) -> tuple[list[str], list[bytes]]:
        with self._lock:
            usual = [ADDRESS] if query.name.endswith(f".{ZONE}") else []
            addresses = self._addresses.get(query.name, usual)
            # A lifetime of 0, as a server that rebinds would give.
            records = [
                struct.pack("!3HIH", _QUESTION_NAME, query.type, 1, 0, len(ip.packed)) + ip.packed
                for ip in map(ipaddress.ip_address, addresses)
                if _TYPES[ip.version] == query.type
            ]
            if records and query.name in self._next:
                self._addresses[query.name] = self._next.pop(query.name)
        return addresses, records


class _Handler(socketserver.BaseRequestHandler):
    server: Dns

    def handle(self) -> None:
        message, listener = self.request
        listener.sendto(self.server.answer(message), self.client_address)
