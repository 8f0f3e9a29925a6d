"""The stereo recipe."""
