"""Results, printed as they come and kept as JSON."""

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from statistics import geometric_mean
from typing import Any

from driver.options import Options
from driver.slower import Verdict
from driver.timing import Timing
from harness.plan import Plan

ROUTES = ("direct", "host", "bounced", "cached")


@dataclass
class Section:
    name: str
    title: str
    # What `reference_ms` is, where the scenario compares the extension with itself.
    reference: str | None = None
    name_width: int = 14
    ceiling_gbps: float | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    rows: list[dict[str, Any]] = field(default_factory=list)

    def means(self) -> dict[str, Any]:
        means: dict[str, Any] = {"query": "geometric mean"}
        for key in ("off_ms", "on_ms", "speedup", "reference_ms", "over_reference", "gbps", "share"):
            values = [row[key] for row in self.rows]
            means[key] = geometric_mean(values) if values and None not in values else None
        return means | {key: any(row[key] for row in self.rows) for key in ("off_timed_out", "on_timed_out")}


def _number(key: str, form: str, bounded_if: str = "") -> Callable[[dict[str, Any]], str]:
    def show(row: dict[str, Any]) -> str:
        if row.get(key) is None:
            return "" if key not in row else "-"
        return (">" if row.get(bounded_if) else "") + form.format(row[key])

    return show


class Report:
    def __init__(self, options: Options, facts: dict[str, Any]) -> None:
        self._options = options
        self._facts = facts
        self._sections: list[Section] = []
        self._verdicts: list[Verdict] = []
        self._columns: list[tuple[str, int, Callable[[dict[str, Any]], str]]] = []

    @property
    def wrong(self) -> list[str]:
        rows = [f"{s.name}/{row['query']}" for s in self._sections for row in s.rows if row["result"] == "DIFFERENT"]
        return rows + [each.query for each in self._verdicts if not each.same]

    @property
    def slower(self) -> list[str]:
        return [f"{each.query} ({each.cache})" for each in self._verdicts if not each.within_bound]

    def begin(self, section: Section) -> None:
        self._sections.append(section)
        self._columns = [
            ("off ms", 10, _number("off_ms", "{:.1f}", bounded_if="off_timed_out")),
            ("on ms", 9, _number("on_ms", "{:.1f}", bounded_if="on_timed_out")),
            ("speed-up", 9, _number("speedup", "{:.2f}x", bounded_if="off_timed_out")),
        ]
        if section.reference:
            self._columns += [(f"{section.reference} ms", 13, _number("reference_ms", "{:.1f}"))]
            self._columns += [("ratio", 6, _number("over_reference", "{:.2f}"))]
        if not self._options.brief:
            self._columns += [("GB/s", 8, _number("gbps", "{:.1f}")), ("ceiling", 7, _number("share", "{:.0%}"))]
            self._columns += [(key, 8, _number(key, "{}")) for key in ROUTES]
            self._columns += [("rechecked", 9, _number("rechecked", "{}")), ("workers", 7, _number("workers", "{}"))]
            self._columns += [("node", 9, _number("node", "{}"))]
        self._columns += [("device", 6, _number("device", "{}")), ("result", 9, _number("result", "{}"))]
        print(f"\n{section.name}: {section.title}")
        if ceilings := section.facts.get("ceilings"):
            rates = [
                f"{key.removesuffix('_gbps')} {rate:.1f}" for key, rate in ceilings.items() if "gbps" in key and rate
            ]
            print(f"Ceilings in GB/s: {', '.join(rates)}")
        print(f"{'query':{section.name_width}}", *(title.rjust(width) for title, width, _ in self._columns))

    def add(
        self, query: str, size: int | None, off: Timing | None, on: Timing, reference: Timing | None, plan: Plan
    ) -> None:
        section = self._sections[-1]
        results = {digest for timing in (off, on, reference) if timing for digest in timing.digests}
        checked = off is not None and not off.timed_out and not on.timed_out
        gbps = size / on.ms / 1e6 if size else None
        row = {
            "query": query,
            "off_ms": off.ms if off else None,
            "off_timed_out": bool(off and off.timed_out),
            "on_ms": on.ms,
            "on_timed_out": on.timed_out,
            "on_runs_ms": on.runs_ms,
            "speedup": off.ms / on.ms if off else None,
            "reference_ms": reference.ms if reference else None,
            "over_reference": on.ms / reference.ms if reference else None,
            "gbps": gbps,
            "share": gbps / section.ceiling_gbps if gbps and section.ceiling_gbps else None,
            **{route: getattr(plan, route) for route in ROUTES},
            "rechecked": plan.rechecked,
            "workers": plan.workers,
            "transports": sorted(plan.transports),
            "node": plan.providers[0].removeprefix("Millrace") if plan.providers else None,
            "device": ",".join(sorted(plan.devices)) or None,
            "result": "DIFFERENT" if len(results) > 1 else "same" if checked else "unchecked",
            "plan": plan.root,
        }
        section.rows.append(row)
        self._print(row)

    def end(self) -> None:
        section = self._sections[-1]
        self._print(section.means())
        if "writes_per_second" in section.facts:
            print(f"The writer reached {section.facts['writes_per_second']} rows a second in each table.")

    def add_figures(self, name: str, figures: dict[str, float]) -> None:
        """Results that belong to no query."""
        self._facts[name] = figures
        print(f"\n{name}", *(f"{key:24} {value:12.3f}" for key, value in figures.items()), sep="\n")
        self._save()

    def add_verdicts(self, name: str, verdicts: Iterable[Verdict]) -> None:
        print(f"\n{name}: with PostgreSQL's default settings, the best time of each side")
        print(f"{'query':32}{'cache':>6}{'off ms':>10}{'on ms':>10}{'ratio':>7}{'engine':>7}  verdict")
        for each in verdicts:
            self._verdicts.append(each)
            word = "DIFFERENT" if not each.same else "ok" if each.within_bound else "SLOWER"
            times = f"{each.off_ms:10.1f}{each.on_ms:10.1f}{each.on_ms / each.off_ms:7.2f}"
            print(f"{each.query:32}{each.cache:>6}{times}{'yes' if each.in_engine else 'no':>7}  {word}")
            self._facts[name] = [asdict(verdict) for verdict in self._verdicts]
            self._save()

    def _print(self, row: dict[str, Any]) -> None:
        name = row["query"].ljust(self._sections[-1].name_width)
        print(" ".join([name, *(show(row).rjust(width) for _, width, show in self._columns)]).rstrip())
        self._save()

    def _save(self) -> None:
        if self._options.json:
            scenarios = {
                section.name: {
                    "title": section.title,
                    "reference": section.reference,
                    **section.facts,
                    "queries": section.rows,
                    "geometric_mean": section.means(),
                }
                for section in self._sections
            }
            self._options.json.write_text(json.dumps({**self._facts, "scenarios": scenarios}, indent=1))
