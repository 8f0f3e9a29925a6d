"""The commands that look at a dataset."""
