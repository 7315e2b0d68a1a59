"""PostgreSQL's own regression and isolation suites, with the extension forced."""
