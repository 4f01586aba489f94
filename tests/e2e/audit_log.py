"""The node's audit log, where it is by default."""

import json

from harness import Json, eventually
from harness.node_view import NodeView


def lines_of(node: NodeView, uid: str) -> list[Json]:
    """Those of one run or template, oldest first, once one of them is its end."""

    def whole() -> list[Json] | None:
        files = f"$(ls -r {node.state_dir}/audit/audit.jsonl*)"
        text = node.shell(f"grep -hF {uid} {files}", check=False).stdout
        assert text.isascii()
        lines = [json.loads(line) for line in text.splitlines()]
        return lines if "end" in events(lines) else None

    return eventually(whole, f"the end of {uid} in the audit log", interval=0.3)


def events(lines: list[Json]) -> list[str]:
    return [line["event"] for line in lines]
