"""Find the cheapest allocation of a function, and a cost that no allocation goes below. Start with solve.py."""
