"""Everything that touches a compiler."""
