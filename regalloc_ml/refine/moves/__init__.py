"""Choose which values to reroute, and which attempts to keep."""
