"""Read a command line for clang or llc: what it will do, and how to add options to it."""
