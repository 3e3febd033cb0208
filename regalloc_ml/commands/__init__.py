"""Each command as a Python function, with its own tables and pages."""
