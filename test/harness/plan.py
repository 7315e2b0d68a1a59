"""What EXPLAIN (FORMAT JSON) says about our nodes."""

import json
from collections.abc import Iterator
from typing import Any

SCAN = "MillraceScan"
JOIN = "MillraceJoin"
AGGREGATE = "MillraceAggregate"
QUERY = "MillraceQuery"

Node = dict[str, Any]


def _walk(node: Node) -> Iterator[Node]:
    yield node
    for child in node.get("Plans", []):
        yield from _walk(child)


class Plan:
    """Counters are summed over our nodes. `only` narrows them to one provider's."""

    def __init__(self, root: Node, providers: tuple[str, ...] = (SCAN, JOIN, AGGREGATE, QUERY)) -> None:
        self.root = root
        self.nodes = list(_walk(root))
        self.ours = [node for node in self.nodes if node.get("Custom Plan Provider") in providers]
        self.providers = [node["Custom Plan Provider"] for node in self.ours]
        self.devices = {node["Device"] for node in self._executed() if "Device" in node}
        self.transports = {name for node in self.ours for name in node.get("Transport", [])}
        self.direct = self._sum("Direct Blocks")
        self.host = self._sum("Host Blocks")
        self.bounced = self._sum("Bounced Blocks")
        self.cached = self._sum("Cached Blocks")
        self.in_backend = self._sum("Backend Blocks")  # which count as host blocks too
        self.blocks = self.direct + self.host + self.bounced + self.cached
        self.skipped = self._sum("Skipped Blocks")
        self.asked = self._sum("Asked Values")
        self.fresh = self._sum("Fresh Rows")
        self.journal_fallback = next((node["Journal Fallback"] for node in self.ours if "Journal Fallback" in node), "")
        self.kernel_bounces = self._sum("Bounced by Kernel")  # only VERBOSE has these three
        self.winnowed = self._sum("Winnowed Blocks")
        self.decoded = self._sum("Decoded Blocks")
        self.rechecked = self._sum("Rechecked Rows")
        self.pruned_by_limit = bool(self._sum("Pruned by Limit"))
        self.sieved = any("Pruned Groups" in node for node in self.ours)
        self.pruned_groups = self._sum("Pruned Groups")
        self.backend_quals = self._sum("Backend Quals")
        self.stages = [stage for node in self.ours for stage in node.get("Stages", [])]
        self.excuse = next((node["Left to PostgreSQL"] for node in self.ours if "Left to PostgreSQL" in node), None)
        self.is_whole = bool(self.stages) and self.excuse is None
        self.workers = sum(node.get("Workers Launched", 0) for node in self.nodes)

    @property
    def in_engine(self) -> bool:
        """Whether the engine ran at least one of our nodes."""
        return bool(self.devices - {"none"})

    def delivered(self, provider: str) -> int:
        """The rows that this provider's nodes gave, in all processes and loops."""
        return round(sum(node["Actual Rows"] * node["Actual Loops"] for node in self.only(provider).ours))

    def only(self, provider: str) -> "Plan":
        return Plan(self.root, (provider,))

    def joins_in_backend(self) -> int:
        """Join nodes outside the fallback plans."""

        def count(node: Node) -> int:
            if node.get("Custom Plan Provider") in (JOIN, AGGREGATE):
                return 0
            return int("Join Type" in node) + sum(count(child) for child in node.get("Plans", []))

        return count(self.root)

    def restarts_workers(self) -> bool:
        """Whether a Gather stands where it may run again for each row of another node."""
        return any(
            "Workers Planned" in below
            for node in self.nodes
            for child in node.get("Plans", [])
            if child["Parent Relationship"] == "SubPlan"
            or (child["Parent Relationship"], node["Node Type"]) == ("Inner", "Nested Loop")
            for below in _walk(child)
        )

    def _executed(self) -> list[Node]:
        return [node for node in self.ours if node.get("Actual Loops")]

    def _sum(self, key: str) -> int:
        return sum(int(node.get(key, 0)) for node in self.ours)

    def __repr__(self) -> str:
        def lines(node: Node, depth: int) -> Iterator[str]:
            keys = ("Custom Plan Provider", "Relation Name", "Filter", "Actual Rows", "Actual Loops")
            counters = ("Device", "Transport", "Bounced by Kernel", "Rechecked Rows", "Backend Quals", "Pruned Groups")
            journal = ("Fresh Rows", "Journal Fallback")
            routes = tuple(f"{route} Blocks" for route in ("Direct", "Host", "Bounced", "Cached", "Backend"))
            shown = {key: node[key] for key in keys + counters + journal + routes if key in node}
            yield f"{'  ' * depth}{node['Node Type']} {json.dumps(shown)}"
            for child in node.get("Plans", []):
                yield from lines(child, depth + 1)

        return "\n".join([*lines(self.root, 0), *map(json.dumps, self.stages), self.excuse or ""])
