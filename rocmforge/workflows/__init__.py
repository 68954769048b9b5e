"""Work that spans the other packages: building under a name, nightly, bisect, matrix, gc, and where they run."""
