"""A file for each kind of decision that the allocator asks. `cc` reads them all, so they import the allocator late."""
