"""Turn sources, compilation databases and MLGO corpora into jobs, and name their traces."""
