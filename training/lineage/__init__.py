"""What made each run: recording it, and asking about it. Listing needs no torch."""
