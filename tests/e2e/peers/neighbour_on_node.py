"""The program behind `neighbour`. It runs on the node, as root, with the standard library alone."""

import ctypes
import json
import os
import random
import re
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

CLONE_NEWNET = 0x40000000
LOOPBACK = "127.0.0.2"
LINK = f"peers{os.getpid()}"
BLOCK = 1 << 20
UDP, ICMP = DATAGRAMS = (socket.SOCK_DGRAM, 0), (socket.SOCK_RAW, socket.IPPROTO_ICMP)
PING = b"\x08\0\xf7\xff\0\0\0\0"

arrivals: list[tuple[str, str, int]] = []
zeros = os.memfd_create("zeros")
os.write(zeros, bytes(BLOCK))


def ip(commands: str) -> str:
    return subprocess.check_output(["ip", "-batch", "-"], input=commands, text=True)


def unused_prefix() -> str:
    """Three numbers of a private network that the node has no route to, but for a default one."""
    for start in ("10.251", "172.29", "192.168") * 5:
        prefix = f"{start}.{random.randrange(100, 250)}"
        routes = ip(f"route show table all match {prefix}.0/29\nroute show root {prefix}.0/29")
        if all(route.startswith("default") for route in routes.splitlines()):
            return prefix
    sys.exit("the node has routes to every private network that was tried")


def listen_inside(prefix: str, port: int) -> list[socket.socket]:
    """Moves the calling thread to a new namespace, which lasts as long as its sockets."""
    if ctypes.CDLL(None).unshare(CLONE_NEWNET) != 0:
        sys.exit("cannot make a network namespace")
    ip(
        f"""link add inner type veth peer name {LINK} netns {os.getpid()}
        address add {prefix}.2/29 dev inner
        address add {prefix}.3/29 dev inner
        link set inner up"""
    )
    listeners = []
    for address in (f"{prefix}.2", f"{prefix}.3"):
        listeners += [socket.create_server((address, number)) for number in (80, 443, port)]
        for (kind, protocol), number in ((UDP, 53), (UDP, port), (ICMP, 0)):
            listeners.append(socket.socket(socket.AF_INET, kind, protocol))
            listeners[-1].bind((address, number))
    return listeners


def watch(listener: socket.socket) -> None:
    address, port = listener.getsockname()
    while True:
        if listener.type == socket.SOCK_STREAM:
            client, _ = listener.accept()
            arrivals.append(("tcp", address, port))
            threading.Thread(target=answer, args=(client,), daemon=True).start()
        else:
            listener.recv(1)
            is_udp = listener.type == socket.SOCK_DGRAM
            arrivals.append(("udp", address, port) if is_udp else ("icmp", address, 0))


def answer(client: socket.socket) -> None:
    head = b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n"
    with suppress(OSError), client, client.makefile("rb") as lines:
        count = re.search(rb"/bytes\?count=(\d+)", lines.readline())
        while lines.readline().strip():
            pass
        if not count:
            return client.sendall(head % 9 + b"neighbour")
        left = int(count[1])
        client.sendall(head % left)
        while left:
            left -= os.sendfile(client.fileno(), zeros, 0, min(left, BLOCK))


def prove_that_datagrams_are_noticed(address: str) -> None:
    for kind, protocol in DATAGRAMS:
        with socket.socket(socket.AF_INET, kind, protocol) as sender:
            sender.sendto(PING, (address, 53))
    deadline = time.monotonic() + 60
    while len(arrivals) < len(DATAGRAMS):
        if time.monotonic() > deadline:
            sys.exit(f"of the node's own UDP and ping, only this arrived: {arrivals}")
        time.sleep(0.01)
    arrivals.clear()


def main() -> None:
    outside = socket.create_server((LOOPBACK, int(sys.argv[1])))
    prefix, port = unused_prefix(), outside.getsockname()[1]
    with ThreadPoolExecutor(1) as thread:
        inside = thread.submit(listen_inside, prefix, port).result()
    ip(f"address add {prefix}.1/29 dev {LINK}\nlink set {LINK} up")
    for listener in (outside, *inside):
        threading.Thread(target=watch, args=(listener,), daemon=True).start()
    prove_that_datagrams_are_noticed(f"{prefix}.2")
    about = {"permitted": f"{prefix}.2", "forbidden": f"{prefix}.3", "loopback": LOOPBACK}
    print(json.dumps({**about, "port": port}), flush=True)
    for _ in sys.stdin:
        print(json.dumps(arrivals), flush=True)


if __name__ == "__main__":
    main()
