"""What /proc says of a server's processes."""

import re
from contextlib import suppress
from pathlib import Path

from harness.cluster import Cluster


def open_files(pid: int) -> list[str]:
    files = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            files.append(str(link.readlink()))
    return files


def private_bytes(pid: int) -> int:
    """Resident memory that is neither a file's nor shared."""
    return 1024 * sum(map(int, re.findall(r"^Anonymous: +(\d+) kB", Path(f"/proc/{pid}/smaps").read_text(), re.M)))


def processes_of(cluster: Cluster) -> set[int]:
    """The living processes that work in the data directory, as the server's and the engine do."""
    found = set()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cwd").readlink() == cluster.data:
                found.add(int(process.name))
    return found


def parent(pid: int) -> int:
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
