"""A few seeds of the soak."""

import pytest

from tests.gate.soak import soak_once


@pytest.mark.parametrize("seed", range(6))
def test_a_blow_at_a_random_moment_leaves_nothing_behind_and_nothing_untrue(tmp_path, seed):
    assert soak_once(tmp_path, seed)
