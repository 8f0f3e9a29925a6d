"""Stereo pairs: readers for each layout, and the generator."""
