"""Generated word crops."""
