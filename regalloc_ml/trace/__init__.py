"""Read, validate and write trace files."""
