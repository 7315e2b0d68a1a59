"""The tests that need the QEMU guest."""
