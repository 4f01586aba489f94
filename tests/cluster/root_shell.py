"""Root's shell for a user who is not root.

sudo asks for a password on a terminal, and the kubelet stand-in has none when it restarts the
agent. So one sudo starts this server, which runs scripts for whoever can open its socket: the
user alone. It ends when the socket is deleted.

    root_shell.py serve SOCKET UID
    root_shell.py run SOCKET SCRIPT

It runs as a plain file, so that root imports nothing else from the checkout.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path


def serve(name: str, uid: int) -> None:
    server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    os.umask(0o077)
    server.bind(name)
    os.umask(0o022)
    os.chown(name, uid, -1, follow_symlinks=False)
    server.listen()
    server.settimeout(0.2)
    _detach()
    while Path(name).exists():
        with suppress(TimeoutError):
            threading.Thread(target=_answer, args=(server.accept()[0],), daemon=True).start()


def run(name: str, script: str) -> int:
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.connect(name)
        socket.send_fds(server, [os.fsencode(script)], [0, 1, 2])
        return int(server.recv(16))


def _detach() -> None:
    # sudo hangs up its terminal as soon as the parent exits.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    if os.fork():
        os._exit(0)
    os.setsid()
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    null = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(null, stream)


def _answer(client: socket.socket) -> None:
    with client:
        script, streams, _, _ = socket.recv_fds(client, 1 << 20, 3)
        stdin, stdout, stderr = streams
        shell = subprocess.Popen(
            [b"/bin/sh", b"-c", script], stdin=stdin, stdout=stdout, stderr=stderr, env={}, cwd="/"
        )
        for stream in streams:
            os.close(stream)
        client.send(str(shell.wait()).encode())


if __name__ == "__main__":
    action, path, argument = sys.argv[1:]
    # The path of a socket may have only 108 bytes.
    os.chdir(Path(path).parent)
    if action == "serve":
        serve(Path(path).name, int(argument))
    else:
        sys.exit(run(Path(path).name, argument))
