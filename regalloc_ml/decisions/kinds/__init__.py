"""A module for each kind of decision, with all of it: `KIND` declares it. docs/decisions.md shows how to add one.

Eviction and priority are folders. `cc` reads their declarations on every call, and must not load the allocator then.
"""
