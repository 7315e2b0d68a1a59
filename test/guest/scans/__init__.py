"""PostgreSQL and the engine in the guest, reading by peer-to-peer DMA. test/guest/postgres runs these."""
