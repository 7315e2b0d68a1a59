"""Collations for the tests. Some servers, such as conda-forge's 15 and 16, are built without ICU."""

from harness.cluster import stage

HAS_ICU = b"libicu" in (stage() / "bin/postgres").read_bytes()
# Deterministic, and not known to the server as an order of bytes. The second exists only in UTF-8 databases.
NOT_C = '"und-x-icu"' if HAS_ICU else '"C.utf8"'
