"""Find the errors in a failed stage's output.

`log` reads lines, each module of `readers` knows the errors of one family of tools, and `search`
runs the readers over a log. Nothing here knows of runs or cases.
"""
