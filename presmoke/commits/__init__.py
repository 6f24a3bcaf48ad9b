"""Compare a run with another commit or another run, and search the history for a failure."""
