"""Find the cheapest placement for one value while all others stay."""
