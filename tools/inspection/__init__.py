"""The commands that look at a dataset."""

from typing import TYPE_CHECKING

from ...pipeline.lazy import lazy_exports

if TYPE_CHECKING:
    from .summary import print_summary

__all__ = ["print_summary"]

if not TYPE_CHECKING:
    __getattr__ = lazy_exports(__name__, print_summary=".summary")
