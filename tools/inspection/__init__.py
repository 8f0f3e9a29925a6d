"""The commands that look at a dataset."""

from .commands import extract, head, rejects, show, stats
from .summary import info, print_summary, verify

__all__ = ["COMMANDS", "print_summary"]

COMMANDS = [info, verify, stats, head, show, extract, rejects]
