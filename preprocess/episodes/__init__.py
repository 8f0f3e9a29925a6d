"""Readers of recorded play."""
