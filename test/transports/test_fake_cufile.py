"""What the cufile transport makes of the library's answers, with a stand-in for it. No GPU is involved."""

import shutil
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from harness.cluster import wait_until
from harness.fixtures import start_cluster
from transports.scans import ROWS, assert_refused, make_table, peer_blocks, scan_cold, verdict

# The engine looks for these beside the stand-in.
NVIDIA_FS, P2PMEM = "proc/driver/nvidia-fs", "sys/bus/pci/devices/p2pmem"


@pytest.fixture(scope="module")
def fake():
    if not shutil.which("c++"):
        pytest.skip("there is no compiler for the stand-in library")
    with TemporaryDirectory() as name:
        directory = Path(name)
        directory.chmod(0o755)
        source = Path(__file__).with_name("fake_cufile.cpp")
        subprocess.run(["c++", "-std=c++20", "-shared", "-fPIC", source, "-o", directory / "library.so"], check=True)
        yield directory


@pytest.fixture(scope="module")
def cluster(pytestconfig, fake):
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("MILLRACE_TEST_CUFILE", str(fake / "library.so"))
            patch.setenv("FAKE_CUFILE_MODE", str(fake / "mode"))
            # A checksum would hide a failure to notice a lost write.
            started = start_cluster(stack, pytestconfig, {"millrace.device": "cpu"}, checksums=False)
        yield started


@pytest.fixture
def behave(db, fake):
    make_table(db, 20000)
    db.set({"millrace.transport": "cufile"})
    (fake / NVIDIA_FS).mkdir(parents=True, exist_ok=True)
    return (fake / "mode").write_text


def test_compatibility_mode_is_reported_as_such(db, behave):
    behave("host")
    assert verdict(db, "cufile") == (True, False, "compatibility mode, which reads through host memory")
    plan = scan_cold(db)
    assert (plan.transports, plan.direct, peer_blocks(plan)) == ({"cufile"}, db.blocks("t"), 0)


def test_gpudirect_storage_is_chosen_and_counted(db, behave):
    behave("peer")
    assert verdict(db, "cufile") == (True, True, "GPUDirect Storage")
    plan = scan_cold(db, ROWS)
    assert plan.transports == {"cufile"} and peer_blocks(plan) == plan.direct == db.blocks("t")


def test_auto_takes_p2pdma_without_nvidia_fs(db, behave, fake):
    behave("p2pdma")
    (fake / NVIDIA_FS).rmdir()
    assert not verdict(db, "cufile").chosen
    (fake / P2PMEM).mkdir(parents=True)
    assert verdict(db, "cufile") == (True, True, "GPUDirect Storage")
    assert peer_blocks(scan_cold(db)) == db.blocks("t")


def test_a_write_that_never_arrived_bounces_its_block(db, behave):
    behave("peer")
    scan_cold(db)
    behave("lossy")
    plan = scan_cold(db)
    assert plan.bounced == 1 and peer_blocks(plan) == db.blocks("t") - 1


def test_the_rest_of_a_short_read_bounces(db, behave):
    behave("short")
    plan = scan_cold(db)
    assert plan.direct == peer_blocks(plan) == (99 * 8192 + 4096) // int(db.value("SHOW block_size"))
    assert plan.blocks == db.blocks("t")


def test_a_file_that_it_refuses(db, behave):
    behave("refuse")
    assert_refused(db, "cufile", "error 5027: the file system is not supported, or udev has no record")


def test_handles_are_given_back(db, behave):
    behave("peer")
    assert scan_cold(db).transports == {"cufile"}
    descriptors, [file] = Path(f"/proc/{db.cluster.engine_pid()}/fd"), db.files("t")

    def is_closed():
        with suppress(FileNotFoundError):
            return file not in {each.readlink() for each in descriptors.iterdir()}

    wait_until(is_closed, "the engine to close the table")
