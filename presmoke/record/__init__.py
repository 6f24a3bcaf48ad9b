"""Append events, fold them into a RunRecord, and keep history."""
