"""`regalloc-ml cc`. It runs once for every file of a build, so nothing on its path imports NumPy, gin or rich."""
