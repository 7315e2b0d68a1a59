"""Throw-away PostgreSQL servers with the extension, for the tests, the sandbox and the benchmark."""
