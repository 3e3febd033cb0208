"""`optimize`: from a build command to a tuned build, with the evidence."""
