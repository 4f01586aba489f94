"""A server of a protocol that is neither HTTP nor TLS, in which the server speaks first.

After its greeting it takes one line, a command and a word.

| Command | The server |
| --- | --- |
| `digest NAME` | Reads to the end, and only then answers with the SHA-256 of what it read |
| `listen NAME` | Closes its own direction, then reads to the end |
| `meet N` | Answers once N clients are waiting |
| `flood NAME` | Sends 0, 1, ... 255 over and over |
| `progress NAME` | Answers with the number of bytes that this flood has sent |
| `stall NAME` | Reads nothing until `resume NAME`, then acts as for `digest` |
"""

import hashlib
import socket
import socketserver
import threading
from dataclasses import dataclass

from peers.serving import PATIENCE, Record, TcpServer

_PATTERN = bytes(range(256)) * 256


@dataclass(frozen=True)
class Upload:
    name: str
    size: int
    sha256: str


class Tcp(TcpServer):
    def __init__(self) -> None:
        super().__init__(_Handler)
        self.uploads = Record[Upload]()
        self.resumed = Record[str]()
        self.flooded: dict[str, int] = {}
        self.meetings: dict[str, threading.Barrier] = {}


class _Handler(socketserver.StreamRequestHandler):
    server: Tcp

    def handle(self) -> None:
        server = self.server
        self._say("ready")
        match self.rfile.readline().decode().split():
            case ["digest", name]:
                self._say(self._receive(name))
            case ["listen", name]:
                self.connection.shutdown(socket.SHUT_WR)
                self._receive(name)
            case ["meet", count]:
                server.meetings.setdefault(count, threading.Barrier(int(count))).wait(PATIENCE)
                self._say("met")
            case ["flood", name]:
                while True:
                    self.wfile.write(_PATTERN)
                    server.flooded[name] = server.flooded.get(name, 0) + len(_PATTERN)
            case ["progress", name]:
                self._say(server.flooded.get(name, 0))
            case ["stall", name]:
                server.resumed.wait(name.__eq__)
                self._say(self._receive(name))
            case ["resume", name]:
                server.resumed.add(name)

    def _say(self, word: object) -> None:
        self.wfile.write(f"{word}\n".encode())

    def _receive(self, name: str) -> str:
        digest, size = hashlib.sha256(), 0
        while piece := self.rfile.read(1 << 16):
            digest.update(piece)
            size += len(piece)
        self.server.uploads.add(Upload(name, size, digest.hexdigest()))
        return digest.hexdigest()
