"""The files of a dataset. See docs/format.md."""
