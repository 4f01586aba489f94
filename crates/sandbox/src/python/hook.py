"""Holds a Python interpreter at the end of its start-up until its script arrives.

It runs as `sitecustomize`, before the interpreter opens the script. So the interpreter itself runs
that script, and `__main__`, tracebacks, exit codes and shutdown are its own doing. The hook imports
only what start-up has imported already, and removes its traces.
"""

import os
import sys

# The agent replaces this line.
PRELOAD: "list[str]" = []
READY = b"\0sandboxrun-warm\0"


def vanish() -> bool:
    """Undoes what it took to run this hook. Returns whether the image has a hook of its own."""
    folder = os.path.dirname(__file__)
    sys.path.remove(folder)
    sys.path_importer_cache.pop(folder, None)
    _, given, original = os.environ["PYTHONPATH"].partition(os.pathsep)
    if given:
        os.environ["PYTHONPATH"] = original
    else:
        del os.environ["PYTHONPATH"]
    del sys.modules["sitecustomize"]
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
        return False
    return True


def preload() -> "set[str]":
    """Returns the variables that the modules looked at: a run that sets one needs a new import."""
    consulted: set[str] = set()
    environ = type(os.environ)
    look_up = environ.__getitem__

    def watch(self: "os._Environ[str]", key: str) -> str:
        consulted.add(os.fsdecode(key))
        return look_up(self, key)

    setattr(environ, "__getitem__", watch)  # noqa: B010
    try:
        for name in PRELOAD:
            __import__(name)
    finally:
        setattr(environ, "__getitem__", look_up)  # noqa: B010
    return consulted


def read_exactly(count: int) -> bytes:
    """Never reads ahead: what follows on this descriptor is the script's input."""
    data = b""
    while len(data) < count:
        data += os.read(0, count - len(data)) or os._exit(1)
    return data


def wait_for_script(consulted: "set[str]") -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    os.write(2, READY)
    os.write(1, READY + os.fsencode("=".join(consulted)) + READY)
    size = int.from_bytes(read_exactly(4), "little")
    count, *words = map(os.fsdecode, read_exactly(size).split(b"\0"))
    arguments, variables = words[: int(count)], words[int(count) :]
    sys.argv += arguments
    getattr(sys, "orig_argv", []).extend(arguments)
    for variable in variables:
        name, _, value = variable.partition("=")
        os.environ[name] = value


def reseed() -> None:
    """Generators that were seeded before the snapshot would be the same in every clone."""
    loaded = sys.modules.get
    if random := loaded("random"):
        random.seed()
    if numpy_random := loaded("numpy.random"):
        numpy_random.seed()
    if torch := loaded("torch"):
        torch.seed()
    if ssl := loaded("_ssl"):
        ssl.RAND_add(os.urandom(48), 48)
    if tempfile := loaded("tempfile"):
        vars(tempfile)["_name_sequence"] = None
    if process := loaded("multiprocessing.process"):
        process.current_process().authkey = os.urandom(32)


try:
    image_has_hook = vanish()
    wait_for_script(preload())
    reseed()
except BaseException:
    # Start-up would print one line and carry on.
    sys.excepthook(*sys.exc_info())  # type: ignore[arg-type]
    sys.stderr.flush()
    os._exit(1)
if not image_has_hook:
    # The one failure that start-up passes over in silence.
    raise ModuleNotFoundError(name="sitecustomize")
