"""Files left in /out."""

import base64
import hashlib
import random
from urllib.error import HTTPError

import pytest

from cluster import object_store
from cluster.loopback import LOOPBACK
from harness import eventually, python, shell
from valve import Valve

LARGE = "head -c 200000 /dev/zero"


def by_path(status):
    return {output["path"]: output for output in status["outputs"]}


def content(output):
    """Fetched as a user would, and checked against the size and the checksum."""
    [form] = output.keys() & {"text", "base64", "url", "dropped"}
    assert form != "dropped", output
    if form == "url":
        with LOOPBACK.open(output["url"]) as response:
            assert response.headers["Content-Disposition"] == "attachment"
            data = response.read()
    else:
        data = output["text"].encode() if form == "text" else base64.b64decode(output["base64"])
    assert (output["size"], output["sha256"]) == (len(data), hashlib.sha256(data).hexdigest())
    return data


def folder(namespace, name):
    return f"{object_store.PREFIX}/{namespace.name}/{namespace.get(name)['metadata']['uid']}/"


def test_small_files_are_inline_and_large_ones_have_a_url(namespace):
    odd = "d/é +%41?#&=<b>.html"
    script = f"""
        cd /out; mkdir -p d/deep unused
        printf 'é\\r\\n' > a.txt
        printf '\\377\\000' > b.bin
        : > c
        head -c 131072 /dev/zero > d/deep/1
        head -c 131072 /dev/zero > d/deep/2
        {LARGE} > '{odd}'
        echo last > e
        exit 3
        """
    name = namespace.apply(shell(script))
    status = namespace.wait(name)
    assert (status["reason"], status["exitCode"]) == ("NonZeroExit", 3)
    expected = [
        ("a.txt", "text", "é\r\n".encode()),
        ("b.bin", "base64", b"\xff\0"),
        ("c", "text", b""),
        ("d/deep/1", "base64", bytes(131072)),
        # The status has no room for a second one.
        ("d/deep/2", "url", bytes(131072)),
        (odd, "url", bytes(200000)),
        ("e", "text", b"last\n"),
    ]
    for output, (path, form, data) in zip(status["outputs"], expected, strict=True):
        assert (output["path"], form in output, content(output) == data) == (path, True, True)

    stored = by_path(status)[odd]
    assert stored["location"] == f"s3://{object_store.BUCKET}/{folder(namespace, name)}{odd}"
    assert object_store.get(stored["location"]) == bytes(200000)
    with pytest.raises(HTTPError, match="403"):
        LOOPBACK.open(stored["url"].partition("?")[0])


def test_outputs_are_kept_after_a_timeout(namespace):
    script = f"echo so far > /out/log; {LARGE} > /out/large; while :; do :; done"
    status = namespace.run(shell(script, limits={"timeout": "4s"}))
    assert status["reason"] == "Timeout"
    assert [content(output) for output in status["outputs"]] == [bytes(200000), b"so far\n"]


def test_links_devices_and_odd_names_reach_nothing(namespace):
    script = r"""
        set -e; cd /out; echo private > /tmp/private
        ln -s /tmp/private link; ln -s / root; ln -s loop loop
        mkfifo fifo; mknod device c 1 5
        echo twice > first; ln first second
        truncate -s 1024G sparse
        echo x > "$(printf 'new\nline')"; echo x > "$(printf 'bad\377')"; echo x > '..\..\up'
        mkdir -p "$(printf 'd/%020d/' $(seq 50))"
        """
    status = namespace.run(shell(script))
    assert status["reason"] == "Completed", status["message"]
    outputs = by_path(status)
    assert content(outputs.pop("first")) == content(outputs.pop("second")) == b"twice\n"
    [deep] = (path for path in outputs if path.startswith("d/"))
    reasons = {
        "symbolic link": ["link", "root", "loop"],
        "device, pipe or socket": ["fifo", "device"],
        "limits.disk": ["sparse"],
        "its path": ["new line", "bad\ufffd", "..\\..\\up", deep],
    }
    for why, paths in reasons.items():
        for path in paths:
            output = outputs.pop(path)
            assert why in output["dropped"] and output.keys() == {"path", "size", "dropped"}
    assert outputs == {}


def test_out_itself_replaced_by_a_link_is_not_followed(namespace):
    status = namespace.run(shell("rmdir /out && ln -s /etc /out"))
    [output] = status["outputs"]
    assert output["path"] == "." and "symbolic link" in output["dropped"]


@pytest.mark.long
def test_retention_none_sends_nothing_to_the_store(namespace):
    script = f"echo a > /out/a; {LARGE} > /out/b"
    status = namespace.run(shell(script, retention="None", limits={"disk": "16Mi"}))
    small, large = status["outputs"]
    assert (status["reason"], content(small)) == ("Completed", b"a\n")
    assert "retention None" in large["dropped"]
    assert large["sha256"] == hashlib.sha256(bytes(200000)).hexdigest()
    assert object_store.keys(f"{object_store.PREFIX}/{namespace.name}/") == []


@pytest.mark.long
def test_thousands_of_entries_leave_a_bounded_list_and_their_files_stored(namespace):
    # The last are pipes, which count as entries and cost the test no upload.
    script = """
        import os
        for number in range(1000):
            open(f"/out/{number:04}", "w").write(str(number))
        os.mkfifo("/out/1000")
        for number in range(1001, 4100):
            os.link("/out/1000", f"/out/{number:04}")
        """
    name = namespace.apply(python(script, limits={"timeout": "4m"}))
    status = namespace.wait(name)
    assert status["reason"] == "Completed", status["message"]
    assert [output["text"] for output in status["outputs"]] == list(map(str, range(256)))
    assert status["outputsOmitted"] == 4097 - 256
    stored = f"s3://{object_store.BUCKET}/{folder(namespace, name)}"
    assert stored in status["message"] and "/out/4096 was not read" in status["message"]
    assert [object_store.get(f"{stored}{name}") for name in ("0256", "0999")] == [b"256", b"999"]


@pytest.mark.long
def test_a_large_file_goes_in_and_comes_out(namespace):
    data = random.Random(1).randbytes(17_000_001)
    url = object_store.put(object_store.PUBLIC_BUCKET, f"{namespace.name}/large", data)
    spec = shell("cp /in/large /out/", inputs=[{"path": "large", "s3": {"url": url}}])
    [output] = namespace.run({**spec, "limits": {"timeout": "4m"}})["outputs"]
    assert content(output) == data
    object_store.delete(url)
    object_store.delete(output["location"])


@pytest.mark.long
def test_with_no_store_the_status_says_what_was_dropped(namespace, agent):
    flags = ("--store-url", "--store-endpoint", "--store-region", "--store-credentials-dir")
    agent.restart({flag: [] for flag in flags})
    status = namespace.run(shell(f"echo a > /out/a; {LARGE} > /out/b"))
    small, large = status["outputs"]
    assert (status["reason"], content(small), large["size"]) == ("Completed", b"a\n", 200000)
    assert "no store" in large["dropped"] and "store.url" in large["dropped"]


@pytest.mark.long
def test_a_store_that_fails_costs_only_the_large_files(namespace, agent):
    with Valve(object_store.address()) as valve:
        public = object_store.endpoint()
        agent.restart(
            {"--store-endpoint": f"http://{valve.address}", "--store-public-endpoint": public}
        )
        [output] = namespace.run(shell(f"{LARGE} > /out/b"))["outputs"]
        assert output["url"].startswith(public) and content(output) == bytes(200000)

        # A run that is deleted in the middle of an upload leaves no parts behind.
        name = namespace.apply(shell("truncate -s 400M /out/large"))
        prefix = folder(namespace, name)
        eventually(lambda: object_store.unfinished_uploads(prefix), "the upload to begin", 300)
        namespace.delete(name)
        eventually(lambda: not object_store.unfinished_uploads(prefix), "the upload's abort")
        assert object_store.keys(prefix) == []

    script = f"echo said; echo a > /out/a; {LARGE} > /out/b; exit"
    statuses = namespace.run_all({code: shell(f"{script} {code}") for code in (0, 3)})
    for code, reason, fault in [
        (0, "OutputUploadFailed", "Platform"),
        (3, "NonZeroExit", "Program"),
    ]:
        status = statuses[code]
        assert (status["reason"], status["fault"], status["exitCode"]) == (reason, fault, code)
        assert status["stdout"] == "said\n" and "an upload failed" in status["message"]
        small, large = status["outputs"]
        assert content(small) == b"a\n" and large.keys() == {"path", "size", "sha256", "dropped"}
