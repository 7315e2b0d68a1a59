"""Checks that each folder includes only those that docs/architecture.md lists before it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]


def violations(part: str) -> Iterator[str]:
    page = (REPOSITORY / "docs/architecture.md").read_text()
    order = re.findall(rf"^\| `{part}/(\w+)` \|", page, re.MULTILINE)
    for path in sorted((REPOSITORY / "src" / part).glob("*/*")):
        name, folder = path.relative_to(REPOSITORY), path.parent.name
        if folder not in order:
            yield f"{name}: docs/architecture.md does not list its folder"
            continue
        for used in re.findall(rf'^#include "{part}/(\w+)', path.read_text(), re.MULTILINE):
            if used not in order[: order.index(folder) + 1]:
                yield f"{name}: includes {part}/{used}, which is not below {part}/{folder}"


sys.exit("\n".join([*violations("extension"), *violations("engine")]) or 0)
