"""An HTTP or HTTPS server that records each request. It never repeats a header to the client.

| A path that ends in | Gets |
| --- | --- |
| `/bytes?count=N` | N zeros |
| `/redirect?to=URL` | A redirect |
| `/hold?gate=NAME` | Its answer once that gate is open |
| `/stream?gate=NAME` | One line at once, and another when that gate is open |
| `/open?gate=NAME` | Opens the gate |
| Anything else | `hello`, unless an application is mounted there |
"""

import socket
import ssl
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl
from weakref import WeakKeyDictionary

from cluster.commands import eventually
from peers.serving import PATIENCE, Record, TcpServer

HELLO = "hello"
_ZEROS = memoryview(bytes(1 << 20))


@dataclass(frozen=True)
class Request:
    method: str
    # As it was sent.
    target: str
    headers: Message = field(repr=False)
    body: bytes = field(repr=False)
    sni: str | None

    @property
    def host(self) -> str:
        return str(self.headers["Host"]).partition(":")[0]

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def query(self) -> str:
        return self.target.partition("?")[2]


@dataclass(frozen=True)
class Reply:
    # Sent in chunks unless it is bytes, or the headers give its length.
    body: bytes | Iterable[bytes | memoryview] = b""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


Application = Callable[[Request], Reply]


class Web(TcpServer):
    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        super().__init__(_Handler)
        self.requests = Record[Request]()
        self.server_names = Record[str | None]()
        self._applications: dict[str, Application] = {}
        self._open_gates = Record[str]()
        self._tls = tls
        self.sni: WeakKeyDictionary[object, str | None] = WeakKeyDictionary()
        if tls:
            tls.sni_callback = self._note_sni

    def url(self, host: str, path: str = "/") -> str:
        return f"{'https' if self._tls else 'http'}://{host}:{self.port}{path}"

    def mount(self, prefix: str, application: Application) -> None:
        self._applications[prefix] = application

    def answer(self, prefix: str, text: str) -> None:
        self.mount(prefix, lambda _: Reply(text.encode()))

    def open(self, gate: str) -> None:
        self._open_gates.add(gate)

    def seen(self, mark: str) -> list[Request]:
        """The requests that have this in their target."""
        return [request for request in self.requests if mark in request.target]

    def wait_for(self, mark: str, gave_up: Callable[[], bool] = lambda: False) -> Request:
        """Returns the first such request. It fails early if the client gives up."""
        eventually(lambda: self.seen(mark) or gave_up(), f"a request for {mark}", PATIENCE, 0.05)
        assert self.seen(mark), f"the client gave up before it asked for {mark}"
        return self.seen(mark)[0]

    def reply(self, request: Request) -> Reply:
        self.requests.add(request)
        for prefix, application in list(self._applications.items()):
            if request.path.startswith(prefix):
                return application(request)
        query = dict(parse_qsl(request.query))
        match request.path.rpartition("/")[2]:
            case "bytes":
                return Reply(_zeros(int(query["count"])), 200, {"Content-Length": query["count"]})
            case "redirect":
                return Reply(b"", 302, {"Location": query["to"]})
            case "stream":
                return Reply(self._stream(query["gate"]))
            case "hold":
                self._open_gates.wait(query["gate"].__eq__)
            case "open":
                self.open(query["gate"])
        return Reply(HELLO.encode())

    def finish_request(self, request: object, client_address: object) -> None:
        assert isinstance(request, socket.socket)
        # Here, not at accept, so that a client that stalls its handshake holds up no other.
        with self._tls.wrap_socket(request, server_side=True) if self._tls else request as client:
            _Handler(client, (self.server_address[0], 0), self)

    def _stream(self, gate: str) -> Iterator[bytes]:
        yield b"first\n"
        self._open_gates.wait(gate.__eq__)
        yield b"second\n"

    def _note_sni(self, client: object, name: str | None, _context: object) -> None:
        self.sni[client] = name
        self.server_names.add(name)


def _zeros(count: int) -> Iterator[memoryview]:
    for sent in range(0, count, len(_ZEROS)):
        yield _ZEROS[: count - sent]


class _Handler(BaseHTTPRequestHandler):
    server: Web
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        # `self.path` has lost any leading slashes but one.
        target, sni = self.requestline.split()[1], self.server.sni.get(self.connection)
        reply = self.server.reply(Request(self.command, target, self.headers, self._body(), sni))
        pieces, headers = reply.body, dict(reply.headers)
        if isinstance(pieces, bytes):
            pieces, headers["Content-Length"] = [pieces], str(len(pieces))
        if "Content-Length" not in headers:
            pieces, headers["Transfer-Encoding"] = _chunked(pieces), "chunked"
        self.send_response(reply.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.writelines(pieces)

    do_DELETE = do_HEAD = do_POST = do_PUT = do_TRACE = do_GET

    def log_message(self, format: str, *args: object) -> None:
        pass

    def _body(self) -> bytes:
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)


def _chunked(pieces: Iterable[bytes | memoryview]) -> Iterator[bytes]:
    for piece in pieces:
        yield b"%x\r\n%b\r\n" % (len(piece), bytes(piece))
    yield b"0\r\n\r\n"
