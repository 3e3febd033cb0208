"""Rules: formulas over the features, as a model format. They are parsed, and never run as Python."""
