"""Advisors that join features, a runner and a logger."""
