"""Check that a host is ready for a run, and say what to do about each problem."""
