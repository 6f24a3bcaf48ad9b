"""A few sequences of the model-based test. benchmarks/sequences.py runs thousands."""

from tests.support.launcher import launching
from tests.support.sequences import run_sequences
from tests.support.tools import need


def test_no_sequence_of_commands_turns_red_into_green():
    def fail(violation, _):
        raise violation

    need("git")
    with launching() as launcher:
        tally = run_sequences(launcher, count=20, first_seed=0, on_violation=fail)
    for kind in ("run", "resume", "rerun", "merge"):
        assert tally[f"{kind}: green"], f"no {kind} was green, so none could be wrongly so"
