"""Decide what starts next. Nothing here does I/O or reads a clock."""
