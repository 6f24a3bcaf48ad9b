"""What the judge asks of the scheduler or the pytest session that it serves."""

from collections.abc import Sequence
from typing import Protocol

from presmoke.blame.result import CaseInfo


class JudgeClient(Protocol):
    def has_new_work(self, host: str) -> bool:
        """Whether a first attempt is on its way to the host's cards."""

    def hosts_for(self, case: CaseInfo) -> Sequence[str]:
        """Where the case could run again, best first."""

    def is_blocked(self, case: CaseInfo, host: str) -> bool:
        """Whether another case holds something there that this one needs."""
