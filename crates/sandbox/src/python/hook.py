"""Holds a Python interpreter at the end of its start-up until its script arrives.

It runs as `sitecustomize`, before the interpreter opens the script. So the interpreter itself runs
that script, and `__main__`, tracebacks, exit codes and shutdown are its own doing. With nothing to
preload, the hook imports only what start-up has imported already. It removes its traces.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from random import Random
    from typing import Any

# The agent replaces this line.
PRELOAD: "list[str]" = []
READY = b"\0sandboxrun-warm\0"


def vanish() -> bool:
    """Undoes what it took to run this hook. Returns whether the image has a hook of its own."""
    folder = __file__.rpartition(os.sep)[0]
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


def observe(owner: type, method: str, note: "Callable[..., object]") -> "Callable[[], None]":
    """Passes the arguments of each call to `note` as well. Returns what undoes that."""
    original = getattr(owner, method)

    def observed(*arguments: object, **keywords: object) -> object:
        note(*arguments, **keywords)
        return original(*arguments, **keywords)

    setattr(owner, method, observed)
    return lambda: setattr(owner, method, original)


def preload() -> "tuple[set[str], list[Random]]":
    """Imports the modules, and returns two things about them.

    The variables that they read or set: a run that sets one needs a new import. And the
    generators that they made without a seed: one with a seed must keep its sequence.
    """
    consulted: set[str] = set()
    unseeded: dict[Random, bool] = {}
    if not PRELOAD:
        return consulted, []
    import random

    def note_variable(_environ: object, key: str, *_value: object) -> None:
        consulted.add(os.fsdecode(key))

    def note_seed(generator: "Random", a: object = None, version: int = 2) -> None:
        unseeded[generator] = a is None

    def note_state(generator: "Random", state: object) -> None:
        unseeded[generator] = False

    undo = [
        observe(type(os.environ), "__getitem__", note_variable),
        observe(type(os.environ), "__setitem__", note_variable),
        observe(random.Random, "seed", note_seed),
        observe(random.Random, "setstate", note_state),
    ]
    for name in PRELOAD:
        __import__(name)
    for step in undo:
        step()
    if has_loaded_roots():
        consulted.add("SSL_CERT_FILE")
    return consulted, [generator for generator in unseeded if unseeded[generator]]


def has_loaded_roots() -> bool:
    """Whether a module has read the trusted certificates already, and would miss a run's own."""
    base = getattr(sys.modules.get("_ssl"), "_SSLContext", None)
    return base is not None and any(context.verify_mode for context in instances(base))


def instances(base: type) -> "list[Any]":
    import gc

    return [item for item in gc.get_objects() if issubclass(type(item), base)]


def unseeded_numpy_generators() -> "list[Any]":
    """Those whose seed came from the system, which gives 128 bits. People write shorter ones."""
    base = getattr(sys.modules.get("numpy.random"), "BitGenerator", None)
    if base is None:
        return []
    found = instances(base)
    seeds = [getattr(item._seed_seq, "entropy", None) for item in found]
    return [found[at] for at, seed in enumerate(seeds) if isinstance(seed, int) and seed >> 80]


def freeze() -> None:
    """Otherwise each collection, the one at exit too, writes to all pages that the modules took."""
    import gc

    gc.collect()
    gc.freeze()
    # The script's globals must stay in the collector's sight, or their finalizers would not run.
    frozen = sys.modules["__main__"]
    main = type(sys)("__main__")
    vars(main).update(vars(frozen))
    modules = [vars(module) for module in sys.modules.values() if type(module) is type(sys)]
    for names in (sys.modules, *modules):
        names.update({name: main for name, value in names.items() if value is frozen})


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


def reseed(generators: "list[Random]", numpy_generators: "list[Any]") -> None:
    """Generators that were seeded before the snapshot would be the same in every clone."""
    for generator in generators:
        generator.seed()
    for bits in numpy_generators:
        bits.state = type(bits)().state
    loaded = sys.modules.get
    if random := loaded("random"):
        random.seed()
    if numpy_random := loaded("numpy.random"):
        numpy_random.seed()
    if torch := loaded("torch"):
        torch.seed()
    if ssl := loaded("_ssl"):
        ssl.RAND_add(os.urandom(48), 48)
    if uuid := loaded("uuid"):
        vars(uuid)["_node"] = None
    if tempfile := loaded("tempfile"):
        vars(tempfile)["_name_sequence"] = None
    if process := loaded("multiprocessing.process"):
        process.current_process().authkey = os.urandom(32)


def hold() -> None:
    consulted, generators = preload()
    numpy_generators = unseeded_numpy_generators()
    if PRELOAD:
        freeze()
    wait_for_script(consulted)
    reseed(generators, numpy_generators)


try:
    image_has_hook = vanish()
    hold()
except BaseException:
    # Start-up would print one line and carry on.
    sys.excepthook(*sys.exc_info())
    sys.stderr.flush()
    os._exit(1)
if not image_has_hook:
    # The one failure that start-up passes over in silence.
    raise ModuleNotFoundError(name="sitecustomize")
