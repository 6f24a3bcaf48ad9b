"""Moved to `presmoke.text`."""

from presmoke.text import count, duration, iso_time, one_line, printable, shorten

__all__ = ["count", "duration", "iso_time", "one_line", "printable", "shorten"]
