# PGXN's client runs a plain `make`.
include Makefile.pgxs
