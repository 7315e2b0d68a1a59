"""Runs a command against a throw-away server: the second half of scripts/sandbox."""

import argparse
import signal
import subprocess
import sys

from harness.cluster import Cluster, parse_setting


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/sandbox")
    parser.add_argument("-c", dest="settings", action="append", default=[], type=parse_setting, metavar="name=value")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        parser.error("no command given")

    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with Cluster(dict(options.settings)) as cluster:
        print(f"Server ready; its log is {cluster.log_file}", file=sys.stderr)
        # Ctrl-C belongs to the command: psql uses it to cancel a query.
        signal.signal(signal.SIGINT, lambda *_: None)
        try:
            status = subprocess.call(command, env=cluster.environment())
        except OSError as error:
            print(f"sandbox: {error}", file=sys.stderr)
            return 127 if isinstance(error, FileNotFoundError) else 126
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (RuntimeError, TimeoutError) as failure:
        sys.exit(f"sandbox: {failure}")
