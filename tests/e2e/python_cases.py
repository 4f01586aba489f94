"""Scripts that must act in the warm interpreter as they do in a new one."""

import textwrap
from dataclasses import dataclass, field

from cluster.api import Json


@dataclass(frozen=True)
class Case:
    script: str
    # Keeps a case from passing because it broke in the same way both times.
    exit_code: int = 0
    # Further fields of the run's spec.
    fields: Json = field(default_factory=dict)
    # None where either interpreter may serve.
    warm: bool | None = True

    @property
    def source(self) -> str:
        return textwrap.dedent(self.script).lstrip("\n")


QUICK = {
    "surroundings": Case(
        """
        import os, sys, __main__
        print(__name__, __file__, __package__, __spec__, __cached__, __doc__, sorted(globals()))
        print(type(__loader__).__name__, __loader__.path, __builtins__, __main__.os is os)
        print(sys.argv, sys.orig_argv, sys.path, sys.executable, sys.flags)
        print(sorted(item for item in os.environ.items() if not item[0].startswith("PYTHON")))
        print(os.getuid(), os.getgid(), os.getgroups(), os.getcwd(), os.umask(0))
        print(repr(input()), sys.stdin.read(), sorted(os.listdir("/proc/self/fd")))
        """,
        fields={
            "scriptArgs": ["one", "two words", "\u00e9"],
            "stdin": "first\nsecond \u20ac",
            "env": [{"name": "MODE", "value": "a=b \u00e9"}],
        },
    ),
    "traceback": Case(
        """
        import atexit, threading, time
        atexit.register(print, "at exit")
        threading.Thread(target=lambda: (threading.main_thread().join(), print("late"))).start()
        def fail():
            try:
                {}["key"]
            except KeyError as error:
                raise ValueError("bad") from error
        fail()
        """,
        exit_code=1,
    ),
    "multiprocessing": Case(
        """
        import multiprocessing, sys
        def square(number):
            return number * number
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map(square, range(5)))
        sys.exit(3)
        """,
        exit_code=3,
    ),
}

THOROUGH = {
    "exit with text": Case("raise SystemExit('why')", 1),
    "exit past a byte": Case("import sys; sys.exit(258)", 2),
    "exit builtin": Case("print('buffered'); exit()"),
    "exit at once": Case("import os; print('lost'); os._exit(4)", 4),
    "killed": Case("import os; os.kill(os.getpid(), 15)", 143),
    "interrupted": Case("import signal; signal.raise_signal(signal.SIGINT)", 130),
    "syntax error": Case("def broken(:", 1, warm=None),
    "warning": Case("import warnings; warnings.warn('old', DeprecationWarning); 1 is 1"),
    "stack": Case(
        """
        import inspect, sys, traceback, warnings
        traceback.print_stack()
        print(len(inspect.stack()), sys._getframe().f_back, sys.exc_info())
        warnings.warn("from above", stacklevel=2)
        """
    ),
    "recursion": Case(
        """
        def depth():
            try:
                return 1 + depth()
            except RecursionError:
                return 1
        print(depth())
        """
    ),
    "excepthook": Case(
        """
        import sys, traceback
        sys.excepthook = lambda kind, error, frames: print(traceback.extract_tb(frames))
        1 / 0
        """,
        1,
    ),
    "finalizers": Case(
        """
        import atexit, os
        class Noisy:
            def __del__(self):
                print("collected")
        kept = Noisy()
        unclosed = open(os.dup(1), "w")
        unclosed.write("never flushed by the script")
        atexit.register(lambda: print(kept.__class__))
        """
    ),
    "threads": Case(
        """
        import os, threading, time
        print(threading.enumerate()[0].name, threading.active_count())
        print(threading.main_thread().native_id == os.getpid())
        failing = threading.Thread(target=lambda: 1 / 0)
        failing.start()
        failing.join()
        threading.Thread(target=time.sleep, args=[3600], daemon=True).start()
        """
    ),
    "spawned processes": Case(
        """
        import concurrent.futures, multiprocessing
        def name(_):
            return __name__
        if __name__ == "__main__":
            print(multiprocessing.current_process().name, multiprocessing.parent_process())
            for method in ("spawn", "forkserver"):
                context = multiprocessing.get_context(method)
                with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
                    print(list(pool.map(name, [0])))
        """
    ),
    "subprocess": Case(
        """
        import subprocess
        script = 'echo "$MODE"; cat; ls /proc/self/fd; grep ^Sig[IB] /proc/self/status'
        subprocess.run(script, shell=True)
        """,
        fields={"stdin": "inherited\n", "env": [{"name": "MODE", "value": "fast"}]},
    ),
    "asyncio": Case(
        """
        import asyncio
        async def main():
            child = await asyncio.create_subprocess_exec("true")
            print(await child.wait(), await asyncio.to_thread(len, "abc"))
        asyncio.run(main())
        """
    ),
    "streams": Case(
        """
        import os, stat, sys
        for stream in (sys.stdin, sys.stdout, sys.stderr):
            print(stream, stream.errors, stream.line_buffering, stream.seekable(), stream.isatty())
            print(stat.S_IFMT(os.fstat(stream.fileno()).st_mode), os.get_blocking(stream.fileno()))
        print(sys.stdout is sys.__stdout__, repr(sys.stdin.read()))
        sys.stdout.buffer.write(b"\\xff raw\\n")
        print("by path", file=open("/dev/stderr", "w"))
        """
    ),
    "large streams": Case(
        "import sys; sys.stdout.write(sys.stdin.read() * 20)", fields={"stdin": "line\n" * 30_000}
    ),
    "process": Case(
        """
        import os, resource, signal
        print([str(signal.getsignal(number)) for number in range(1, 32)])
        print([resource.getrlimit(number) for number in (0, 1, 2, 3, 4, 7, 9)])
        print(os.getsid(0) == os.getpid(), os.getppid(), os.nice(0), os.cpu_count())
        keys = ("Name", "Uid", "Gid", "Cap", "NoNewPrivs", "Seccomp", "Threads")
        print([line for line in open("/proc/self/status") if line.startswith(keys)])
        print(open("/proc/self/oom_score_adj").read(), os.uname().nodename)
        """
    ),
    "own module": Case(
        """
        '''The docstring.'''
        import dataclasses, inspect, pickle, typing
        @dataclasses.dataclass
        class Point:
            x: "int"
        count: int = 1
        print(pickle.loads(pickle.dumps(Point(1))), typing.get_type_hints(Point), __annotations__)
        print(inspect.getsource(Point), __doc__)
        """,
        warm=None,
    ),
    "future import": Case("from __future__ import annotations\nx: nope = 1\nprint(x)", warm=None),
    "encoding line": Case("# coding: latin-1\nprint(ascii('\u00e9'))", warm=None),
    "unittest": Case(
        """
        import io, unittest
        class Test(unittest.TestCase):
            def test(self):
                self.assertEqual(1, 2)
        unittest.main(testRunner=unittest.TextTestRunner(io.StringIO()))
        """,
        1,
    ),
    "argparse": Case(
        "import argparse; argparse.ArgumentParser().parse_args()",
        2,
        {"scriptArgs": ["--nope"]},
    ),
    "named as a preloaded module": Case(
        """
        if __name__ == "__main__":
            import colorsys
            print(colorsys.__file__)
        """,
        fields={"scriptName": "colorsys.py"},
        warm=None,
    ),
    "new module": Case(
        """
        import os, sys, sysconfig
        open(os.path.join(sysconfig.get_path("stdlib"), "fresh.py"), "w").write("print('fresh')")
        import fresh
        """
    ),
    "time zone": Case(
        "import time; print(time.tzname, time.timezone, time.localtime(0).tm_hour)",
        fields={"env": [{"name": "TZ", "value": "XYZ-5"}]},
        warm=None,
    ),
    "locale": Case(
        """
        import locale, os, sys
        print(locale.setlocale(locale.LC_CTYPE), sys.flags.utf8_mode, os.environ.get("LC_CTYPE"))
        """,
        fields={"env": [{"name": "LC_ALL", "value": "C.UTF-8"}]},
        warm=None,
    ),
    "home and temporary folder": Case(
        "import site, tempfile; print(site.getusersitepackages(), tempfile.gettempdir())",
        fields={"env": [{"name": "HOME", "value": "/tmp"}, {"name": "TMPDIR", "value": "/run"}]},
        warm=None,
    ),
    "working folder": Case(
        "import os; print(os.getcwd(), os.listdir())", fields={"workingDir": "/new"}, warm=None
    ),
    "another user": Case(
        "import os; print(os.getresuid(), os.getgroups(), os.environ['HOME']); open('/x', 'w')",
        1,
        {"runAsUser": 65534},
        warm=None,
    ),
    "unprivileged": Case(
        """
        keys = ("Uid", "Cap", "NoNewPrivs")
        print([line for line in open("/proc/self/status") if line.startswith(keys)])
        """,
        fields={"unprivileged": True},
        warm=None,
    ),
    "read-only root": Case(
        "open('/tmp/x', 'w'); open('/x', 'w')", 1, {"readOnlyRoot": True}, warm=None
    ),
    "interpreter option": Case(
        "import sys; print(sys.flags.optimize); assert False",
        fields={"command": ["python3", "-O"]},
        warm=False,
    ),
    "process limit": Case(
        """
        import os, time
        started = 0
        try:
            while started < 100:
                if os.fork() == 0:
                    time.sleep(3600)
                started += 1
        except BlockingIOError:
            print(started)
        """,
        fields={"limits": {"processes": 8}},
    ),
}
