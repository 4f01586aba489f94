"""A company's HTTP proxy: it wants a password, and tunnels to this machine's loopback only."""

import base64
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

from peers.dns import ZONE
from peers.serving import ADDRESS, Record, TcpServer


class Upstream(TcpServer):
    def __init__(self, password: str, ports: list[int]) -> None:
        super().__init__(_Handler)
        self.url = f"http://agent:{password}@{ADDRESS}:{self.port}"
        self.login = "Basic " + base64.b64encode(f"agent:{password}".encode()).decode()
        self.ports = ports
        # The host and the port of each tunnel that was asked for.
        self.tunnels = Record[tuple[str, int]]()


class _Handler(BaseHTTPRequestHandler):
    server: Upstream
    # What follows the request is the tunnel's.
    rbufsize = 0

    def do_CONNECT(self) -> None:
        host, _, digits = self.path.rpartition(":")
        port = int(digits)
        self.server.tunnels.add((host, port))
        if self.headers["Proxy-Authorization"] != self.server.login:
            return self.send_error(407)
        if port not in self.server.ports or not (host == ADDRESS or host.endswith(f".{ZONE}")):
            return self.send_error(403)
        with socket.create_connection((ADDRESS, port)) as server:
            self.send_response(200)
            self.end_headers()
            back = threading.Thread(target=_relay, args=(server, self.connection), daemon=True)
            back.start()
            _relay(self.connection, server)
            back.join()

    def log_message(self, format: str, *args: object) -> None:
        pass


def _relay(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while piece := source.recv(1 << 16):
            target.sendall(piece)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
