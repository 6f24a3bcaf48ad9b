"""From a failed attempt's log and inner tests to its cause and its signature.

`search` runs the `readers`, one for each family of tools, over a `log`. `diagnosis` says from their
errors why an attempt failed, and `groups` joins the failures that have one cause.
"""
