"""What the history says about the last time that each case ran."""

from presmoke.record.history import History

last_results = History.last_results
