"""Word crops that a user already has: one reader per layout."""
