"""Run, pause, fork and replay the allocation of one function."""
