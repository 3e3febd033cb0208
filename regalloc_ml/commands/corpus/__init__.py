"""`regalloc-ml corpus`: the standard corpus, from pinned source packages to traces."""
