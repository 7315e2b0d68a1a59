import os
import subprocess
from pathlib import Path

import pytest

from guest.scans.seed import SETTINGS
from harness.cluster import Cluster, wait_until
from harness.routes import make_visible

TABLESPACES = {"sectors_4k": "/run/nvme-4k/space", "memory": "/dev/shm/space"}


class Guest(Cluster):
    def order_bar(self, lost_from_end=0, lost_size=0, flags=0):
        """Has the engine work on such a BAR: see src/engine/device/bar.h."""
        [bar] = Path("/sys/bus/pci/drivers/millrace_bar").glob("*:*")
        order = f"{bar.name} {lost_from_end} {lost_size} {flags}"
        if os.environ.get("MILLRACE_TEST_BAR") != order:
            os.environ["MILLRACE_TEST_BAR"] = order
            if self.running:
                self.restart()


@pytest.fixture(scope="session")
def cluster():
    server = Guest(SETTINGS, directory=Path("/run/nvme/cluster"))
    subprocess.run(["tar", "-xf", os.environ["MILLRACE_SEED"], "-C", server.directory, "--no-same-owner"], check=True)
    subprocess.run(["chown", "-R", "nobody:", server.directory], check=True)
    server.order_bar()
    with server:
        for name, path in TABLESPACES.items():
            server.psql(f"CREATE TABLESPACE {name} LOCATION '{server.make_directory(Path(path))}'")
        yield server


@pytest.fixture(autouse=True)
def bar(request, cluster):
    """A sound BAR, or one with the faults that the test gives as this fixture's parameter."""
    cluster.order_bar(**getattr(request, "param", {}))


@pytest.fixture
def no_libnvme(cluster):
    [library] = Path("/usr/lib").glob("*/libnvme.so.1")
    hidden = library.rename(library.with_name("hidden"))
    cluster.restart()
    yield
    hidden.rename(library)


@pytest.fixture
def many_threads(cluster):
    """So many that the engine's buffers would outgrow a small BAR."""
    engine = cluster.engine_pid()
    cluster.reload({"millrace.threads": 24})
    cluster.wait_for_engine(other_than=engine)


@pytest.fixture
def array(db, fill):
    """Makes t on a RAID0 of two drives, one under native multipath, with chunks that split its blocks."""
    members = [str(Path("/dev/drive", serial).readlink()) for serial in ("member0", "multipath")]
    script = f"""
        mdadm -q --create --run /dev/md0 -l 0 -n 2 -c 4 {" ".join(members)} 2>/dev/null
        mkfs.ext4 -q -F -b 4096 -E nodiscard,lazy_itable_init=0 /dev/md0
        mount --mkdir /dev/md0 /run/array"""
    environment = {**os.environ, "MDADM_NO_UDEV": "1"}
    subprocess.run(["sh", "-ec", script], check=True, env=environment)
    db.execute(f"CREATE TABLESPACE striped LOCATION '{db.cluster.make_directory(Path('/run/array/space'))}'")
    fill(db, "striped")
    yield
    db.execute("DROP TABLE t")
    db.execute("DROP TABLESPACE striped")
    wait_until(lambda: subprocess.run(["umount", "-q", "/run/array"]).returncode == 0, "the array's files to close")
    subprocess.run(["mdadm", "-q", "--stop", "/dev/md0"], check=True, env=environment)


@pytest.fixture
def fill():
    """fill(db, tablespace) makes t, of 200 blocks, and has the session read by p2p."""

    def make(db, tablespace="pg_default"):
        db.execute(f"CREATE TABLE t TABLESPACE {tablespace} AS TABLE original")
        make_visible(db, "t")
        db.set({"millrace.transport": "p2p"})

    return make
