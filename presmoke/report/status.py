"""Moved to `presmoke.report.devkit.status`."""

from presmoke.report.devkit.status import STATUS_FILE, opening_status

__all__ = ["STATUS_FILE", "opening_status"]
