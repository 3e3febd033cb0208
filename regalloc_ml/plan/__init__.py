"""A plan: edit lists by function, and how they are stored."""
