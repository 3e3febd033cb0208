"""The regalloc-ml command: flags and gin bindings."""
