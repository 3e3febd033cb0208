"""The command `compare`, with its tables, plots and pages."""
