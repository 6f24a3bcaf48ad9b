"""Third-party sample data, which is read in place when it lies beside the checkout."""

from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
SAMPLES = CHECKOUT.parent / "shared" / "data"

needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="no third-party sample data")
