"""Describe what a run tests: the checkout, what is installed from it, and the arch."""
