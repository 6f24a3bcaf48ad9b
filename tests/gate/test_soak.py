"""A few seeds of the soak in benchmarks/."""

import pytest

from benchmarks.soak import soak_once


@pytest.mark.parametrize("seed", range(6))
def test_a_blow_at_a_random_moment_leaves_nothing_behind_and_nothing_untrue(tmp_path, seed):
    assert soak_once(tmp_path, seed)
