"""Makes the guest's cluster on the host, where that is many times faster, as the archive that it is given."""

import subprocess
import sys

from harness.cluster import Cluster
from harness.fixtures import SERVER_SETTINGS
from harness.routes import install_tools
from harness.session import Session
from transports.scans import make_table

SETTINGS = {
    **SERVER_SETTINGS,
    "millrace.device": "cpu",
    "shared_buffers": "1MB",
    "wal_level": "minimal",
    "max_wal_senders": 0,
    "statement_timeout": "300s",
}

if __name__ == "__main__":
    # A checksum would hide a failure to notice a lost write.
    with Cluster(SETTINGS, checksums=False) as cluster:
        with Session(cluster) as db:
            install_tools(db)
            make_table(db, 5000)
            db.execute("ALTER TABLE t RENAME TO original")
            for template in ("template0", "template1"):
                db.execute(f"ALTER DATABASE {template} IS_TEMPLATE false")
                db.execute(f"DROP DATABASE {template}")
        cluster.stop()
        subprocess.run(["tar", "-cf", sys.argv[1], "-C", cluster.directory, "data"], check=True)
