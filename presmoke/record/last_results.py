"""What the history says about the last time that each case ran."""

from presmoke.model.case import CaseKey
from presmoke.model.outcome import Status
from presmoke.record.history import History

RUNS_CONSULTED = 10

_RECENT = "SELECT id FROM runs WHERE arch = ? AND virtual = ? ORDER BY id DESC LIMIT ?"
# Beside max(), SQLite takes the other columns from the row that has the maximum.
_FAILED = f"""
    SELECT example, mode FROM (
        SELECT example, mode, status, max(run) FROM results WHERE run IN ({_RECENT})
        GROUP BY example, mode)
    WHERE status = ?"""


def last_results(history: History, arch: str, virtual: bool) -> tuple[str | None, set[CaseKey]]:
    """The commit of the last run of this kind, and the cases whose last result is a failure."""
    with history.reading() as database:
        query = f"SELECT git_commit FROM runs WHERE id IN ({_RECENT})"
        (commit,) = database.execute(query, (arch, virtual, 1)).fetchone() or (None,)
        rows = database.execute(_FAILED, (arch, virtual, RUNS_CONSULTED, Status.FAIL.value))
        return commit, {CaseKey(*row) for row in rows}
