"""Find the cheapest route for one value while all others stay."""
