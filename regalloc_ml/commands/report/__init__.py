"""What the commands share to print tables and pages."""
