import signal
import subprocess
import sys

from driver.options import parse
from driver.report import Report
from driver.scenarios import SCENARIOS, Scenarios
from driver.server import Server, cluster_for
from driver.writers import undo_writes


def main() -> None:
    options = parse(SCENARIOS)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with cluster_for(options) as cluster:
        server = Server(cluster, options)
        print(f"PostgreSQL {server.version}, {options.cores} cores, device {server.device} ({server.device_name})")
        if set(options.scenarios) - {"never-slower", "tpch", "app", "partitions"}:
            server.load()
        undo_writes(server)
        report = Report(
            options,
            {
                "postgresql": server.version,
                "cores": options.cores,
                "device": server.device,
                "device_name": server.device_name,
                "scale": options.scale,
                "settings": cluster.settings,
            },
        )
        scenarios = Scenarios(server, report)
        for name in options.scenarios:
            SCENARIOS[name](scenarios)
    if report.wrong:
        raise RuntimeError(f"results differ in {', '.join(report.wrong)}")
    if report.slower:
        raise RuntimeError(f"slower than the bound allows: {', '.join(report.slower)}")


try:
    main()
except (RuntimeError, TimeoutError, subprocess.CalledProcessError) as failure:
    sys.exit(f"bench/run: {failure}")
except KeyboardInterrupt:
    sys.exit(130)
