"""Serve a compiler that has loaded a library of ours: hear what it captures, and give it allocations."""
