"""A file for each kind of decision that the allocator asks. `cc` may read any, so they import the allocator late."""
