"""An allocation as a route for each value, with its exact cost."""
