"""Small inputs for kinds of fault that similar extensions have had."""

import re
import subprocess
from pathlib import Path

import pytest

CASES = Path(__file__).parent / "cases"


@pytest.mark.parametrize("cache", ["on", "off"])
@pytest.mark.parametrize("chunk_size", [1, None])
@pytest.mark.parametrize("case", sorted(path.stem for path in CASES.glob("*.sql")))
def test_case(cluster, case, chunk_size, cache):
    if case == "06_system_columns_dml" and cluster.psql("SHOW block_size") != "8192":
        pytest.skip("its expected output has the ctids of 8 kB blocks")
    settings = {
        "millrace.force": "on",
        "millrace.use_cache": cache,
        **({"millrace.chunk_size": chunk_size} if chunk_size else {}),
        # auto_explain shows, on stderr, that the engine took part.
        "session_preload_libraries": "auto_explain",
        "auto_explain.log_min_duration": 0,
        "auto_explain.log_analyze": "on",
        "auto_explain.log_nested_statements": case == "29_cache_after_changes",
        "auto_explain.log_timing": "off",
        "auto_explain.log_level": "warning",
        "auto_explain.log_format": "json",
    }
    result = subprocess.run(
        ["psql", "-Xq", "--set=ON_ERROR_STOP=1", "--file", CASES / f"{case}.sql"],
        env=cluster.environment() | {"PGOPTIONS": " ".join(f"-c {name}={value}" for name, value in settings.items())},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr[-2000:]
    assert result.stdout == (CASES / "expected" / f"{case}.out").read_text()
    # A scrollable cursor is PostgreSQL's to scan.
    if case != "17_scroll_cursor":
        assert set(re.findall(r'"Device": "(\w+)"', result.stderr)) & {"cpu", "cuda"}
