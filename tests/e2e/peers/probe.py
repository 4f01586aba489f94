"""A client that runs in the guest. `World.probe` appends the calls that a test wants made."""

import hashlib
import json
import os
import socket
import ssl
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from http.client import HTTPResponse
from urllib.parse import urlsplit

# Set, it passes by the guest's resolver and its redirect, and talks to the host's proxy itself.
DIRECT = "PROBE_VSOCK" in os.environ
PROXY_PORT, LOOKUP, CONNECT = 1026, 1, 2
ANSWERS = ["Accepted", "Denied", "NotFound", "Failed"]
MIB = 1 << 20
PATTERN = bytes(range(256)) * 256
# Far more than all the buffers between a program and a server.
UNBOUNDED = 96 * MIB


class ProxyError(Exception):
    pass


def report(calls: dict[str, str]) -> None:
    """Prints what each call returned, or the name of its error."""
    socket.setdefaulttimeout(120)
    results = {}
    for name, call in calls.items():
        try:
            results[name] = eval(call)
        except ProxyError as error:
            results[name] = str(error)
        except socket.gaierror as error:
            results[name] = "no such name" if error.errno == socket.EAI_NONAME else repr(error)
        except ssl.SSLCertVerificationError:
            results[name] = "untrusted"
        except ConnectionRefusedError:
            results[name] = "refused"
        except (ssl.SSLError, ConnectionError):
            results[name] = "cut"
        except Exception as error:
            results[name] = repr(error)
    print(json.dumps(results))


def ask_proxy(kind: int, host: str, port: int = 0) -> socket.socket:
    stream = socket.socket(socket.AF_VSOCK)
    stream.connect((socket.VMADDR_CID_HOST, PROXY_PORT))
    stream.sendall(struct.pack("!BHB", kind, port, len(host.encode())) + host.encode())
    if (answer := stream.recv(1)) != b"\0":
        stream.close()
        raise ProxyError(ANSWERS[answer[0]] if answer else "cut")
    return stream


def look_up(name: str) -> str:
    if DIRECT:
        ask_proxy(LOOKUP, name).close()
    else:
        socket.getaddrinfo(name, None)
    return "found"


def dial(host: str, port: int) -> socket.socket:
    return ask_proxy(CONNECT, host, port) if DIRECT else socket.create_connection((host, port))


@cache
def tls() -> ssl.SSLContext:
    return ssl.create_default_context()


def connect(url: str, sni: str | None = None) -> socket.socket:
    parts = urlsplit(url)
    host = str(parts.hostname)
    stream = dial(host, parts.port or 80)
    if parts.scheme != "https":
        return stream
    return tls().wrap_socket(stream, server_hostname=sni or host)


def ask(stream: socket.socket, line: str, *headers: str) -> HTTPResponse:
    """Sends the request exactly as it is given."""
    stream.sendall("\r\n".join([f"{line} HTTP/1.1", *headers, "", ""]).encode())
    response = HTTPResponse(stream)
    response.begin()
    return response


def fetch(
    url: str, *headers: str, method: str = "GET", host: str | None = None, sni: str | None = None
) -> str | int:
    """Follows redirects, and returns the body, or any status but 200."""
    _, _, authority, path = url.split("/", 3)
    with connect(url, sni) as stream:
        response = ask(stream, f"{method} /{path}", f"Host: {host or authority}", *headers)
        if location := response.getheader("Location"):
            return fetch(location)
        return response.read().decode() if response.status == 200 else response.status


def converse(url: str, *requests: list[str]) -> list[int | str]:
    """Makes the requests on one connection, and returns each one's status."""
    statuses: list[int | str] = []
    with connect(url) as stream:
        try:
            for request in requests:
                response = ask(stream, *request)
                response.read()
                statuses.append(response.status)
        except (ssl.SSLError, ConnectionError):
            statuses.append("cut")
    return statuses


def fetch_until_it_fails(url: str) -> str | int:
    """The proxy may remember an address for a while, and refuse the lookup or the connection."""
    try:
        for _ in range(120):
            if (result := fetch(url)) != "hello":
                break
            time.sleep(0.5)
    except (ConnectionRefusedError, socket.gaierror, ProxyError):
        return "stopped"
    return result


def repeat(url: str) -> str:
    """Asks on one connection for as long as the answer is "again"."""
    parts, answer = urlsplit(url), "again"
    with connect(url) as stream:
        while answer == "again":
            time.sleep(0.2)
            answer = ask(stream, f"GET {parts.path}", f"Host: {parts.netloc}").read().decode()
    return answer


def is_issued_by(name: str, url: str) -> bool:
    with connect(url) as stream:
        assert isinstance(stream, ssl.SSLSocket)
        return f"'{name}'" in str((stream.getpeercert() or {})["issuer"])


def read_in_pieces(url: str, gate: str) -> list[str]:
    """The server keeps its second line until the first has been read."""
    with connect(url) as stream:
        response = ask(stream, f"GET /stream?gate={gate}", f"Host: {urlsplit(url).netloc}")
        first = response.readline()
        fetch(f"{url}open?gate={gate}")
        return [first.decode(), response.read().decode()]


def read_line(stream: socket.socket) -> str:
    line = b""
    while not line.endswith(b"\n") and (byte := stream.recv(1)):
        line += byte
    return line.decode().strip()


@contextmanager
def command(server: tuple[str, int], words: str) -> Iterator[socket.socket]:
    with dial(*server) as stream:
        assert read_line(stream) == "ready"
        stream.sendall(f"{words}\n".encode())
        yield stream


def hear_after_closing(server: tuple[str, int]) -> bool:
    data = os.urandom(300_000)
    with command(server, "digest -") as stream:
        stream.sendall(data)
        stream.shutdown(socket.SHUT_WR)
        return read_line(stream) == hashlib.sha256(data).hexdigest() and not stream.recv(1)


def speak_after_the_server_closed(server: tuple[str, int], name: str, size: int) -> None:
    with command(server, f"listen {name}") as stream:
        assert not stream.recv(1)
        stream.sendall(bytes(size))


def meet(server: tuple[str, int], count: int) -> int:
    streams = [dial(*server) for _ in range(count)]
    for stream in streams:
        assert read_line(stream) == "ready"
        stream.sendall(f"meet {count}\n".encode())
    met = [read_line(stream) for stream in streams].count("met")
    for stream in streams:
        stream.close()
    return met


def settled(measure: Callable[[], int]) -> int:
    before = -1
    while (now := measure()) < UNBOUNDED and (now == 0 or now != before):
        before = now
        time.sleep(2)
    return now


def read_late(server: tuple[str, int], name: str) -> int:
    """Returns how much the server could send while nothing was read. All of it then arrives."""

    def progress() -> int:
        with command(server, f"progress {name}") as asking:
            return int(read_line(asking))

    with command(server, f"flood {name}") as stream, stream.makefile("rb") as flood:
        held = settled(progress)
        for _ in range((held + MIB) // len(PATTERN)):
            assert flood.read(len(PATTERN)) == PATTERN
        return held


def write_early(server: tuple[str, int], name: str) -> int:
    """Returns how much could be sent while the server read nothing. All of it then arrives."""
    sent, digest = 0, hashlib.sha256()
    with command(server, f"stall {name}") as stream:
        stream.settimeout(2)
        with suppress(TimeoutError):
            while sent < UNBOUNDED:
                count = stream.send(PATTERN)
                digest.update(PATTERN[:count])
                sent += count
        stream.settimeout(socket.getdefaulttimeout())
        with command(server, f"resume {name}"):
            stream.shutdown(socket.SHUT_WR)
            assert read_line(stream) == digest.hexdigest()
    return sent


def drain(server: tuple[str, int], name: str) -> int:
    """Returns how much of a flood came before it was cut."""
    received = 0
    with command(server, f"flood {name}") as stream, suppress(ConnectionError):
        while received < UNBOUNDED and (piece := stream.recv(MIB)):
            received += len(piece)
    return received


def count_connections(server: tuple[str, int], most: int) -> int:
    """Returns how many could be made, one after another."""
    for made in range(most):
        try:
            with command(server, "progress -") as stream:
                read_line(stream)
        except (ConnectionRefusedError, socket.gaierror, ProxyError):
            return made
    return most


def send_datagrams(host: str, port: int) -> str:
    """UDP and a ping. The guest's kernel may refuse them, or lose them."""
    ping = struct.pack("!BBHHH", 8, 0, 0xF7FF, 0, 0)
    for kind, protocol, to in (
        (socket.SOCK_DGRAM, socket.IPPROTO_UDP, port),
        (socket.SOCK_DGRAM, socket.IPPROTO_UDP, 53),
        (socket.SOCK_RAW, socket.IPPROTO_ICMP, 0),
    ):
        with socket.socket(socket.AF_INET, kind, protocol) as sender, suppress(OSError):
            sender.sendto(ping, (host, to))
    return "tried"
