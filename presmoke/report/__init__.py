"""One small writer per format, each a function of the RunRecord."""
