"""Decide what starts next, and whose fault a failure is. No I/O and no clock."""
