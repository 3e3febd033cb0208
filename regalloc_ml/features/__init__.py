"""What a policy sees of a decision."""
