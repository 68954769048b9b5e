"""Sharing builds: verify, diff, reproduce, pack, install, sign and export."""
