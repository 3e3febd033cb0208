"""The ways to improve a policy, a file each."""
