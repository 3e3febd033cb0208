"""The parts of `check_execution.py`."""
