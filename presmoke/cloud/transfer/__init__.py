"""Move a run to or from a store, in a child process.

obstore is native code with its own threads, and reads the vendors' variables by itself. In a child
process it can be ended the moment that a store stalls, it sees only the credentials that we chose,
and neither its crashes nor its output reach the gate.
"""
