"""The kinds of decision that a policy can answer."""
