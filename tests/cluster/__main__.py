import subprocess, sys
from pathlib import Path
from cluster.emulated import EmulatedNode
from cluster.paths import STATE
STATE.mkdir(mode=0o700, parents=True, exist_ok=True)
n = EmulatedNode()
c = sys.argv[1]
if c == "start-node":
    n.start(); n.copy(Path(__file__).with_name("host")/"cgroup", n.bin_dir/"cgroup")
elif c == "shell":
    sys.exit(subprocess.run(n.argv(" ".join(sys.argv[2:]))).returncode)
elif c == "copy":
    for f in sys.argv[2:-1]: n.copy(Path(f), f"{sys.argv[-1]}/{Path(f).name}")
