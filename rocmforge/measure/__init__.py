"""Whether a build is right, and how fast it is: test, bench and compare."""
