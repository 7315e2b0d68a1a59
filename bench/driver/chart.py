"""Draws the page-cache and cached scenarios as SVG: a row of dots for each query, on a logarithmic axis."""

import json
import math
import sys
from html import escape
from pathlib import Path
from typing import Any

WIDTH, LEFT, RIGHT, TOP, ROW = 780, 140, 30, 76, 20
# The label, the colour, and the scenario and figure that it shows.
SERIES = (
    ("PostgreSQL on every core", "#6b7280", "page-cache", "off_ms"),
    ("pg_millrace, streaming", "#0072b2", "page-cache", "on_ms"),
    ("pg_millrace, cached", "#d55e00", "cached", "on_ms"),
)


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def _dot(x: float, y: float, colour: str) -> str:
    return f'<circle cx="{x:.1f}" cy="{y:.0f}" r="5" fill="{colour}"/>'


def draw(results: dict[str, Any]) -> str:
    rows = {name: [*found["queries"], found["geometric_mean"]] for name, found in results["scenarios"].items()}
    names = [row["query"] for row in rows["page-cache"]]
    series = [[row[key] for row in rows[scenario]] for _, _, scenario, key in SERIES]
    least = math.floor(math.log10(min(map(min, series))))
    most = math.ceil(math.log10(max(map(max, series))))
    bottom = TOP + ROW * len(names)

    def place(ms: float) -> float:
        return LEFT + (math.log10(ms) - least) / (most - least) * (WIDTH - LEFT - RIGHT)

    title = f"Query time at scale {results['scale']:g}: {results['device_name']}, {results['cores']} cores"
    parts = [_text(LEFT, 24, title, 'font-size="15" font-weight="bold"')]
    for index, (label, colour, _, _) in enumerate(SERIES):
        parts += [_dot(LEFT + 5 + 205 * index, 46, colour), _text(LEFT + 16 + 205 * index, 50, label)]
    for power in range(least, most + 1):
        x = place(10.0**power)
        label = f"{10.0**power:g} ms" if power < 3 else f"{10 ** (power - 3)} s"
        parts += [f'<path d="M{x:.0f} {TOP - 12}V{bottom - 8}" stroke="#d1d5db"/>']
        parts += [_text(x, bottom + 8, label, 'text-anchor="middle"')]
    for index, (name, *times) in enumerate(zip(names, *series, strict=True)):
        y = TOP + ROW * index
        weight = "bold" if name == names[-1] else "normal"
        parts += [_text(LEFT - 12, y + 4, name, f'text-anchor="end" font-weight="{weight}"')]
        parts += [f'<path d="M{place(min(times)):.0f} {y}H{place(max(times)):.0f}" stroke="#d1d5db"/>']
        parts += [_dot(place(ms), y, colour) for ms, (_, colour, _, _) in zip(times, SERIES, strict=True)]
        if rows["page-cache"][index]["off_timed_out"]:
            parts += [_text(place(times[0]) + 8, y + 4, "or more")]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 22}"'
            ' font-family="sans-serif" font-size="12">',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>",
        ]
    )


if __name__ == "__main__":
    try:
        print(draw(json.loads(Path(sys.argv[1]).read_text())))
    except OSError as failure:
        sys.exit(f"bench/chart: {failure}")
    except (KeyError, TypeError, ValueError):
        sys.exit("bench/chart: it needs the JSON of a run of the scenarios page-cache and cached, with baselines")
