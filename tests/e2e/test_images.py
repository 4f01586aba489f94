"""What a guest sees of an image's layers and settings, and which images are refused."""

import hashlib
import io
import json
import random
import secrets
import struct
import tarfile

import pytest

from cluster import registry as open_registry
from layers import entry, file, folder, hard_link, layer, symlink, xattrs

MIB = 1 << 20
LARGE = random.Random(1).randbytes(5 * MIB)
CAP_NET_RAW = 1 << 13
NET_RAW_CAPABILITY = struct.pack("<5I", 0x02000001, CAP_NET_RAW, 0, 0, 0)
OVERLAY_XATTRS = {"trusted.overlay.metacopy": b"", "trusted.overlay.redirect": b"/etc/passwd"}

LOWER = layer(
    *(file(f"whiteouts/{name}", b"old") for name in ("first", "second", "device", "kept")),
    file("opaque/old"),
    file("opaque/sub/old"),
    *(file(f"over/{name}", b"lower") for name in ("symlink", "hard", "folder", "was-folder/x")),
    file("large/replaced", LARGE[::-1]),
    folder("real"),
    symlink("alias", "/real"),
)
UPPER = layer(
    file("whiteouts/.wh.first"),
    hard_link("whiteouts/.wh.second", "whiteouts/.wh.first"),
    entry("whiteouts/device", tarfile.CHRTYPE),
    file("opaque/new"),
    file("opaque/.wh..wh..opq"),
    file("over/target", b"upper"),
    symlink("over/symlink", "target"),
    hard_link("over/hard", "over/target"),
    folder("over/folder"),
    symlink("over/was-folder", "target"),
    file("large/.wh.replaced"),
    file("large/0", LARGE),
    *(hard_link(f"large/{number}", "large/0") for number in range(1, 200)),
    file("alias/through", b"resolved"),
    file("kinds/setuid", mode=0o4751, uid=100_000, gid=200_000, mtime=1_234_567_890),
    entry("kinds/char", tarfile.CHRTYPE, devmajor=10, devminor=300),
    entry("kinds/block", tarfile.BLKTYPE, devmajor=7, devminor=1),
    entry("kinds/fifo", tarfile.FIFOTYPE),
    file("kinds/overlay", b"its own", pax_headers=xattrs(OVERLAY_XATTRS)),
    *(file(f"names/{name}", b"x") for name in ("caf\udce9", "caf\u00e9", "!", "n" * 255)),
    *(file(f"wide/{number:040}") for number in range(500)),
)
LAYER_PROBES = {
    "whiteouts": "ls -A /whiteouts",
    "opaque": "ls -A /opaque",
    "over": "cd /over; stat -c %F symlink hard folder was-folder; cat symlink hard was-folder",
    "inodes": "stat -c '%i %h' /large/* | sort -u | cut -d' ' -f2",
    "large": "sha256sum </large/199",
    "alias": "readlink /alias; cat /real/through",
    "setuid": "stat -c '%a %u %g %Y' /kinds/setuid",
    "devices": "cd /kinds; stat -c '%F %t:%T' char block fifo",
    "overlay": "cat /kinds/overlay",
    "names": r"cd /names; cat $(printf 'caf\351 caf\303\251') ! nnn*",
    "wide": "stat -c %s /wide/* | wc -l",
}
USER_PROBES = {
    "id": "id -u; id -g; id -G",
    "home": "echo $HOME",
    "pwd": "pwd",
    "owners": "touch new; stat -c '%U:%G' . shipped new",
    "tool": "only-here",
    "capability": "/opt/capable/grep CapEff /proc/self/status",
}


def probe(image, probes):
    lines = (f"echo '== {name}'; ({command}) 2>&1; echo" for name, command in probes.items())
    return {"image": image, "command": ["sh"], "script": "\n".join(lines)}


def findings(status):
    assert status["phase"] == "Succeeded", status
    sections = (section.partition("\n") for section in status["stdout"].split("== ")[1:])
    return {name: text.strip() for name, _, text in sections}


def busybox_binary(layers):
    with tarfile.open(fileobj=io.BytesIO(layers[0])) as archive:
        return archive.extractfile(max(archive, key=lambda member: member.size)).read()


@pytest.fixture(scope="module")
def planted(node):
    """A folder on the node, with one file in it, that hostile layers aim at."""
    path = f"/tmp/planted-{secrets.token_hex(4)}"
    node.shell(f"mkdir {path} && echo untouched >{path}/file")
    yield path
    node.shell(f"rm -r {path}")


@pytest.fixture(scope="module")
def runs(module_namespace, registry, planted):
    base = registry.busybox_layers()
    account = layer(
        file("etc/passwd", b"root:x:0:0::/root:/bin/sh\napp:x:1001:1002::/home/app:/bin/sh\n"),
        file("etc/group", b"root:x:0:\napp:x:1002:\nextra:x:2000:other,app\n"),
        folder("srv/work", uid=1001, gid=1002),
        file("srv/work/shipped", uid=1001, gid=2000),
        file("opt/tools/only-here", b"#!/bin/sh\necho found\n", mode=0o755),
        file(
            "opt/capable/grep",
            busybox_binary(base),
            mode=0o755,
            pax_headers=xattrs({"security.capability": NET_RAW_CAPABILITY}),
        ),
    )
    settings = {
        "User": "app",
        "WorkingDir": "/srv/work",
        "Env": ["PATH=/opt/tools:/usr/bin:/bin"],
        "Entrypoint": ["only-here"],
    }
    app = registry.push([*base, account], settings)
    escapes = [
        layer(symlink("out", planted), symlink("up", "../" * 20)),
        layer(
            file(f"{'../' * 20}{planted}/dots"),
            file(f"{planted}/absolute"),
            file("out/through-link"),
            file(f"up/{planted}/through-dots"),
            file("out/.wh.file"),
            file("out/.wh..wh..opq"),
            folder(planted, mode=0o777, uid=1),
        ),
    ]
    return module_namespace.run_all(
        {
            "layers": probe(registry.push([*base, LOWER, UPPER]), LAYER_PROBES),
            "user": probe(app, USER_PROBES),
            "entrypoint": {"image": app},
            "no command": {"image": app, "command": ["no-such-tool"]},
            "new folder": {
                "image": registry.push(base, {"WorkingDir": "/not/there"}),
                "command": ["pwd"],
            },
            "escapes": {"image": registry.push([*base, *escapes]), "command": ["ls", planted]},
            "link out": {"image": registry.push([layer(hard_link("x", f"{planted}/file"))])},
        }
    )


def test_a_whiteout_removes_the_file_however_it_is_stored(runs):
    assert findings(runs["layers"])["whiteouts"] == "kept"


def test_an_opaque_marker_spares_a_file_listed_before_it(runs):
    assert findings(runs["layers"])["opaque"] == "new"


def test_the_upper_entry_wins_whatever_the_two_types(runs):
    assert findings(runs["layers"])["over"].splitlines() == [
        *("symbolic link", "regular file", "directory", "symbolic link"),
        "upper" * 3,
    ]


def test_a_file_under_200_names_is_stored_once(runs, node):
    found = findings(runs["layers"])
    assert found["inodes"] == "200"
    assert found["large"].split()[0] == hashlib.sha256(LARGE).hexdigest()

    cache = node.state_dir / "images/v1"
    approvals = json.loads(node.shell(f"cat {cache}/approvals.json").stdout).values()
    keys = {approval["digest"]: approval["image"] for approval in approvals}

    def disk_bytes(run):
        path = f"{cache}/images/{keys[runs[run]['imageDigest']]}.erofs"
        return 512 * int(node.shell(f"stat -c %b {path}").stdout)

    # The 5 MiB that the upper layer removed takes no room either.
    assert 5 * MIB <= disk_bytes("layers") - disk_bytes("new folder") < 6 * MIB


def test_attributes_types_and_odd_names_survive(runs):
    found = findings(runs["layers"])
    assert found["alias"] == "/real\nresolved"
    assert found["setuid"] == "4751 100000 200000 1234567890"
    assert found["devices"] == "character special file a:12c\nblock special file 7:1\nfifo 0:0"
    assert found["overlay"] == "its own"
    assert found["names"] == "xxxx"
    assert found["wide"] == "500"


def test_the_images_user_groups_and_folder_apply_as_in_a_container(runs):
    found = findings(runs["user"])
    assert found["id"] == "1001\n1002\n1002 2000"
    assert (found["home"], found["pwd"]) == ("/home/app", "/srv/work")
    assert found["owners"] == "app:app\napp:extra\napp:app"


def test_a_file_capability_takes_effect(runs):
    assert findings(runs["user"])["capability"].split() == ["CapEff:", f"{CAP_NET_RAW:016x}"]


def test_a_tool_is_found_by_the_images_path(runs):
    assert runs["entrypoint"]["stdout"] == "found\n"
    assert findings(runs["user"])["tool"] == "found"


def test_a_command_that_does_not_exist_is_named(runs):
    assert runs["no command"]["reason"] == "StartError"
    assert "no-such-tool" in runs["no command"]["message"]


def test_a_missing_working_folder_is_created(runs):
    assert runs["new folder"]["stdout"] == "/not/there\n"


def test_a_layer_cannot_touch_the_host(runs, node, planted):
    assert runs["escapes"]["stdout"].split() == ["absolute", "dots", "through-dots", "through-link"]
    assert runs["link out"]["reason"] == "ImagePullFailed"
    assert "not a file in the image" in runs["link out"]["message"]
    on_node = node.shell(f"cd {planted}; stat -c %u .; ls -A; cat file").stdout
    assert on_node.split() == ["0", "file", "untouched"]


def test_an_image_that_cannot_be_used_is_refused_with_the_cause(namespace, registry, node):
    # Only the header: a refusal that needed the content would report a short archive instead.
    huge = entry("huge", tarfile.REGTYPE, size=1 << 40).header.tobuf()
    many_layers = open_registry.Image.of([b""] * 257, {})
    many_layers = open_registry.Image(many_layers.manifest, many_layers.blobs[:2])
    images = {
        "larger than the limit": registry.push([huge]),
        "257 layers": open_registry.push("test-many-layers", "latest", many_layers),
        "256 levels": registry.push([layer(file("d/" * 300 + "x"))]),
        "255 bytes": registry.push([layer(file("n" * 256))]),
        "too many symbolic links": registry.push([layer(symlink("a", "a"), file("a/x"))]),
        "not a tar archive": registry.push([b"plain text" * 100]),
        "not found": f"{registry.address}/no-such-image",
    }
    statuses = namespace.run_all({cause: {"image": image} for cause, image in images.items()})
    for cause, status in statuses.items():
        assert (status["reason"], status["fault"]) == ("ImagePullFailed", "Spec"), status
        assert cause in status["message"]
        assert status["neverStarted"]
    assert node.shell(f"find {node.state_dir}/images -name 'pull-*'").stdout == ""
