"""The command line."""

import argparse
import os
from collections.abc import Collection
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from driver import tpch
from driver.queries import Query, application, slower, workload
from harness.cluster import parse_setting


@dataclass
class Options:
    scale: float = 1
    tpch_scale: float = 0.2
    app_scale: float = 0.2
    scenarios: list[str] = field(default_factory=lambda: ["page-cache", "cached"])
    queries: list[str] = field(default_factory=lambda: ["*"])
    repeat: int = 3
    baseline_repeat: int | None = None
    baseline_limit: float = 60
    no_baseline: bool = False
    write_rate: int = 1000
    write_seconds: float = 10
    settings: list[tuple[str, str]] = field(default_factory=list)
    data: Path | None = None
    json: Path | None = None
    brief: bool = False
    cores: int = len(os.sched_getaffinity(0))

    def choose(self, queries: list[Query]) -> list[Query]:
        """Those that --queries matches. Patterns that all belong to other sets leave this one whole."""
        return [query for query in queries if any(fnmatch(query.name, pattern) for pattern in self.queries)] or queries


def _names(text: str) -> list[str]:
    return text.split(",")


def _count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse(scenarios: Collection[str]) -> Options:
    parser = argparse.ArgumentParser(
        prog="bench/run", description="Times the workload with the extension off and on, in a throw-away server."
    )
    add = parser.add_argument
    add("--scale", type=float, help="6 million rows in each fact table per unit (default 1)")
    add("--tpch-scale", type=float, help="the scale factor of the tpch scenario (default 0.2)")
    add("--app-scale", type=float, help="2 million events per unit, for app and partitions (default 0.2)")
    add("--scenarios", type=_names, help=f"all, or some of {','.join(scenarios)} (default page-cache,cached)")
    add("--queries", type=_names, help="names or patterns, such as 'scan_*,tpch_06' or q05 (default all)")
    add("--repeat", type=_count, help="timed runs, of which the median counts (default 3)")
    add("--baseline-repeat", type=_count, help="the same for PostgreSQL alone (default as --repeat)")
    add(
        "--baseline-limit",
        type=float,
        metavar="SECONDS",
        help="give up on a baseline or TPC-H query after this (default 60)",
    )
    add("--no-baseline", action="store_true", help="run no baseline; those kept in --data are still used")
    add("--write-rate", type=_count, help="writes a second to each fact table, where there are any (default 1000)")
    add("--write-seconds", type=float, help="how long they run before the first query (default 10)")
    add("-c", dest="settings", action="append", type=parse_setting, metavar="name=value", help="a server setting")
    add("--data", type=Path, metavar="DIRECTORY", help="keep the data and baselines here, and use them again")
    add("--json", type=Path, metavar="FILE", help="also write the results here, after every query")
    add("--brief", action="store_true", help="print times only, and measure no ceiling")
    options = parser.parse_args(namespace=Options())

    if options.scenarios == ["all"]:
        options.scenarios = list(scenarios)
    unknown = [name for name in options.scenarios if name not in scenarios]
    names = [query.name for query in workload() + [each for suite in slower() for each in suite.queries]]
    names += tpch.NAMES + [query.name for query in application("queries") + application("more")]
    unknown += [pattern for pattern in options.queries if not any(fnmatch(name, pattern) for name in names)]
    if unknown:
        parser.error(f"no such scenario or query: {', '.join(unknown)}")
    if min(options.scale, options.tpch_scale, options.app_scale) < 0.001:
        parser.error("a scale must be at least 0.001")
    return options
