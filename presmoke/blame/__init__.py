"""Decide from finished attempts whether a card or a case is at fault. Nothing here does I/O.

`classify` turns stages into a Result, and `Judge` answers what each case and card needs next.
docs/blame.md has the rules.
"""
