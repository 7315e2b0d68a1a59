"""Many connections scan beside writers and autovacuum."""
