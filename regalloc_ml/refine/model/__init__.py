"""An allocation as a placement for each value, with its exact cost."""
