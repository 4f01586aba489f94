"""What a program writes and how it ends reach the status as they were."""

import pytest

from harness import BUSYBOX, python, shell

MIB = 1 << 20
PATIENT = {"timeout": "4m"}
SEQ_BYTES = 1_288_895
# The most text that a spec may hold; see docs/runs.md.
LARGEST_SPEC = 196_608

EUROS = """
import sys
text = ("a" + "€" * 20000).encode()
for start in range(0, len(text), 1000):
    sys.stdout.buffer.write(text[start:start + 1000])
    sys.stdout.buffer.flush()
"""
ALL_BYTES = "".join(f"\\{byte:03o}" for byte in range(256))


def largest_spec():
    """Every character of it grows sixfold as JSON, as does every byte of its output."""
    ones = "head -c 1048576 /dev/zero | tr '\\0' '\\1' > /tmp/1"
    ten = "cat" + " /tmp/1" * 10
    script = f"{ones}; {ten}; {ten} >&2"
    stdin = "<" * (LARGEST_SPEC - len(script) - len("sh"))
    return shell(script, stdin=stdin, limits={"output": "64Ki", **PATIENT})


@pytest.fixture(scope="module")
def results(module_namespace):
    return module_namespace.run_all(
        {
            "euros": python(EUROS, limits=PATIENT),
            "bytes": shell(f"printf '{ALL_BYTES}'"),
            "background": shell("sleep 600 & echo done", limits={"timeout": "11m"}),
            "no stdin": {"image": BUSYBOX, "command": ["cat"]},
            "stdin": shell("wc -c", stdin="é" * 90_000),
            "largest": largest_spec(),
            "memory": shell(
                "echo earlier; dd if=/dev/zero of=/dev/null bs=1024M count=1",
                limits={"memory": "128Mi", **PATIENT},
            ),
            "exit 137": shell("exit 137"),
            "kill -9": shell("kill -9 $$"),
        }
    )


def test_a_cut_falls_between_characters(results):
    status = results["euros"]
    assert (status["stdoutBytes"], status["truncated"]) == (60_001, True)
    head, tail = status["stdout"].split("\n[... truncated ...]\n")
    assert (head[0], set(head[1:]), set(tail)) == ("a", {"€"}, {"€"})
    assert 16_000 < len(status["stdout"].encode()) <= 16_384


def test_every_byte_value_can_be_written(results):
    status = results["bytes"]
    assert (status["reason"], status["stdoutBytes"]) == ("Completed", 256)
    assert status["stdout"] == bytes(range(256)).decode(errors="replace")


def test_a_background_process_does_not_hold_the_run(results):
    assert (results["background"]["reason"], results["background"]["stdout"]) == (
        "Completed",
        "done\n",
    )


def test_stdin_is_given_whole_and_then_ends(results):
    assert (results["no stdin"]["reason"], results["no stdin"]["stdoutBytes"]) == ("Completed", 0)
    assert results["stdin"]["stdout"].strip() == "180000"


def test_the_largest_spec_with_the_worst_output_gets_its_status(results):
    status = results["largest"]
    assert (status["reason"], status["truncated"]) == ("Completed", True)
    assert status["stdoutBytes"] == status["stderrBytes"] == 10 * MIB
    assert status["stdout"].startswith("\x01") and status["stderr"].endswith("\x01")


def test_output_before_running_out_of_memory_is_kept(results):
    assert (results["memory"]["reason"], results["memory"]["stdout"]) == (
        "OutOfMemory",
        "earlier\n",
    )


@pytest.mark.parametrize("ending", ["exit 137", "kill -9"])
def test_code_137_alone_is_not_out_of_memory(results, ending):
    assert (results[ending]["reason"], results[ending]["exitCode"]) == ("NonZeroExit", 137)


@pytest.mark.parametrize("times", [2, pytest.param(50, marks=pytest.mark.long)])
def test_the_last_line_is_never_lost(namespace, times):
    # In pairs: many at once would only share the same cores.
    pair = dict.fromkeys("ab", shell("seq 1 200000 >&2", limits=PATIENT))
    for _ in range(times // 2):
        for status in namespace.run_all(pair).values():
            assert status["stderrBytes"] == SEQ_BYTES
            assert status["stderr"].endswith("\n199999\n200000\n")


@pytest.mark.long
def test_a_flood_on_both_streams_neither_blocks_nor_grows_the_agent(namespace, node, agent):
    def peak():
        return int(node.shell(f"grep VmHWM /proc/{agent.pid}/status").stdout.split()[1]) * 1024

    node.shell(f"echo 5 > /proc/{agent.pid}/clear_refs")
    before = peak()
    flood = "dd if=/dev/zero bs=1M count=50 status=none"
    status = namespace.run(shell(f"{flood} >&2; {flood}; exit 7", limits=PATIENT))
    assert (status["exitCode"], status["truncated"]) == (7, True)
    assert status["stdoutBytes"] == status["stderrBytes"] == 50 * MIB
    # Holding either stream would take 50 MiB.
    assert peak() - before < 20 * MIB
