"""Where things are on the developer's machine."""

import hashlib
import os
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
# Tells this checkout's cgroups and folders from another's, where the machine is the node.
CHECKOUT_ID = hashlib.sha256(bytes(CHECKOUT)).hexdigest()[:8]
SCRIPTS = CHECKOUT / "scripts"
TARGET = CHECKOUT / os.environ.get("CARGO_TARGET_DIR", "target")
BINARIES = TARGET / "x86_64-unknown-linux-gnu/release"

LOCAL = CHECKOUT / ".local"
ENV_FILE = LOCAL / "env"
STATE = LOCAL / "cluster"
LOGS = STATE / "logs"
COMMANDS = STATE / "bin"
KUBECONFIG = STATE / "admin.kubeconfig"

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sandboxrun"
TOOLS = CACHE / "tools/bin"
