"""Reads the pages under docs/, so that tests can hold them to the product."""

import re
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]


def page(name: str) -> str:
    return (REPOSITORY / "docs" / f"{name}.md").read_text()


def sql_blocks(name: str) -> list[str]:
    blocks = re.findall(r"^```sql\n(.*?)^```", page(name), re.MULTILINE | re.DOTALL)
    assert blocks, f"docs/{name}.md has no SQL"
    return blocks


def table_under(name: str, heading: str) -> list[list[str]]:
    """The cells of the first table after a heading, without the header row."""
    found = re.search(rf"^#+ {re.escape(heading)}\n.*?((?:^\|[^\n]*\n)+)", page(name), re.MULTILINE | re.DOTALL)
    assert found, f"docs/{name}.md has no table under {heading}"
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in found[1].splitlines()[2:]]
