"""What a source tree is: its options, its binaries and its web UI."""
