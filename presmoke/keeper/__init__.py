"""Run a command so that nothing of it outlives it, whatever happens to the caller.

A *keeper* is a small process that adopts every orphan of its command, and ends them all when the
command exits, its time is up, or the caller's socket closes.
Keepers come from a *fork server*, which does the same for the orphans of a keeper that is killed.
A run needs dozens of keepers, so both start on the standard library alone.
"""
