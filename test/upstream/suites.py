"""Runs a schedule from PostgreSQL's source tree against a server of ours."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness.cluster import Cluster


def pg_config(option: str) -> str:
    return subprocess.check_output([os.environ["PG_CONFIG"], option], text=True).strip()


@dataclass(frozen=True)
class Suite:
    directory: str  # under src/test
    driver: str
    schedule: str
    database: str

    def tests(self, tree: Path) -> list[str]:
        schedule = (tree / "src/test" / self.directory / self.schedule).read_text()
        return " ".join(re.findall(r"^test: (.*)", schedule, re.M)).split()

    def run(self, tree: Path, server: Cluster) -> Path:
        """Returns a copy of the suite's directory, with results/ beside expected/."""
        # The server reads and writes files there, and may be unable to reach the tree.
        copy = server.directory / self.directory
        shutil.copytree(tree / "src/test" / self.directory, copy)
        server.make_directory(copy / "results")
        if (copy / "regress.c").exists():
            _build_libraries(copy)
        driver = Path(pg_config("--pgxs")).parents[1] / "test" / self.directory / self.driver
        options = [f"--bindir={server.bindir}", f"--dbname={self.database}", f"--schedule={self.schedule}"]
        # The driver's own verdict is of no use, since it counts a different plan as a failure.
        status = subprocess.run(
            [driver, "--use-existing", f"--dlpath={copy}", *options],
            cwd=copy,
            env=server.environment() | {"LC_ALL": "C"},
            capture_output=True,
            text=True,
            # psql and the server, who may be different users, write to the same files.
            umask=0,
        )
        assert status.returncode in (0, 1), status.stdout + status.stderr
        return copy


def _build_libraries(directory: Path) -> None:
    includes = [f"-I{pg_config(option)}" for option in ("--includedir-server", "--includedir")]
    # conda-forge's headers ask for this one, which glibc has merged into another.
    (directory / "xlocale.h").write_text("#include <locale.h>\n")
    options = ["-shared", "-fPIC", "-D_GNU_SOURCE", "-I.", *includes]
    subprocess.check_call(["cc", *options, "regress.c", "-o", "regress.so"], cwd=directory)
    for module in ("autoinc.so", "refint.so"):
        shutil.copy(Path(pg_config("--pkglibdir")) / module, directory)


SUITES = {
    "regress": Suite("regress", "pg_regress", "parallel_schedule", "regression"),
    "isolation": Suite("isolation", "pg_isolation_regress", "isolation_schedule", "isolation_regression"),
}
