"""Moved to `presmoke.causes.groups`."""

from presmoke.causes.groups import cause_key, causes_of, headline_of, headlines_of, let_through

__all__ = ["cause_key", "causes_of", "headline_of", "headlines_of", "let_through"]
