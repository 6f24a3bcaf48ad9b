"""Moved to `presmoke.causes.diagnosis`."""

from presmoke.causes.diagnosis import diagnose, failing_attempt, same_cause
from presmoke.causes.diagnosis import signature_of as fingerprint

__all__ = ["diagnose", "failing_attempt", "fingerprint", "same_cause"]
