"""Run stages on one machine, and leave nothing behind."""
