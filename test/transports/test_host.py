"""The transports against whatever this host has: NVIDIA's own library, its driver, and the kernel module."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from harness.session import PARALLEL
from transports.scans import ROWS, TOTALS, assert_refused, evict, make_table, peer_blocks, scan_cold, verdict


def device(db):
    return db.value("SELECT device FROM pg_stat_millrace_device")


@pytest.fixture
def gpu(db):
    if device(db) != "cuda":
        pytest.skip("the engine has no GPU")


@pytest.fixture(params=["data directory", "tmpfs"])
def cufile(request, db, gpu):
    """Makes t where cuFile serves it. In a container that takes a udev record of the disk."""
    with TemporaryDirectory(dir="/dev/shm") as directory:
        db.execute(f"CREATE TABLESPACE memory LOCATION '{db.cluster.make_directory(Path(directory))}'")
        try:
            make_table(db, 100_000, "memory" if request.param == "tmpfs" else "pg_default")
            found = verdict(db, "cufile")
            if not found.usable:
                assert_refused(db, "cufile", found.detail)
                pytest.skip(f"cufile cannot serve: {found.detail}")
            db.set({"millrace.transport": "cufile"})
            yield found
        finally:
            db.execute("DROP TABLE IF EXISTS t")
            db.execute("DROP TABLESPACE memory")


def test_cufile_gives_the_rows_of_a_plain_scan(db, cufile):
    for settings in ({"millrace.chunk_size": "8MB"}, {"millrace.chunk_size": 37}, PARALLEL):
        for sql in (TOTALS, ROWS):
            with db.using(settings):
                plan = scan_cold(db, sql)
            assert (plan.transports, plan.direct) == ({"cufile"}, db.blocks("t")), plan
            assert (peer_blocks(plan) > 0) == (cufile.detail == "GPUDirect Storage")
    db.execute("UPDATE t SET v = 7 WHERE id % 997 = 0 OR id BETWEEN 5000 AND 7000")
    plan = scan_cold(db)
    assert plan.transports == {"cufile"} and plan.direct > plan.host > 0 and plan.bounced == 0, plan
    assert not (db.cluster.data / "cufile.log").exists()


def test_cufile_without_its_driver_is_called_compatibility_mode(cufile):
    if Path("/proc/driver/nvidia-fs").exists():
        pytest.skip("nvidia-fs is loaded")
    assert cufile == (True, False, "compatibility mode, which reads through host memory")


def test_the_gpu_exports_its_buffers_as_a_dma_buf(db, gpu):
    make_table(db, 1000)
    found = verdict(db, "p2p")
    version = Path("/proc/driver/nvidia/version")
    if "does not export" in found.detail and version.exists() and "Open Kernel" not in version.read_text():
        pytest.skip("the driver is not NVIDIA's open one")
    descriptors = "".join(each.read_text() for each in Path(f"/proc/{db.cluster.engine_pid()}/fdinfo").iterdir())
    sizes = re.findall(r"^size:\s*(\d+)\ncount:.*\nexp_name:", descriptors, re.MULTILINE)
    assert len(sizes) == 1 and int(sizes[0]) > 8 << 20, f"{found}\n{descriptors}"


def test_p2p_on_a_gpu_without_the_module(db, gpu):
    if Path("/dev/millrace").exists():
        pytest.skip("the kernel module is loaded")
    make_table(db, 1000)
    # This reason comes only after the GPU's memory has been exported.
    assert_refused(db, "p2p", "the kernel module is not loaded")


def test_p2p_on_real_hardware(db, gpu):
    make_table(db, 100_000)
    if not (found := verdict(db, "p2p")).usable:
        pytest.skip(f"p2p cannot serve: {found.detail}")
    db.set({"millrace.transport": "p2p"})
    evict(db)
    plan = scan_cold(db)
    assert plan.transports == {"p2p"} and peer_blocks(plan) == db.blocks("t"), plan


def test_the_cpu_device_says_why_it_has_neither(new_cluster, connect):
    db = connect(new_cluster({"millrace.device": "cpu"}))
    make_table(db, 1000)
    assert_refused(db, "p2p", "the CPU device has no memory on a PCIe device")
    assert_refused(db, "cufile", "the engine is not using a GPU")
    assert scan_cold(db).transports == {"buffered"}
