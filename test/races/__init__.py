"""Races between a scan and the rest of the server, each staged at a pause point."""
