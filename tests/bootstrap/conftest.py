import os
import platform
import sys

import pytest
from filelock import FileLock

from tests.bootstrap.checkouts import download_wheels


@pytest.fixture(scope="session")
def wheelhouse(tmp_path_factory):
    """The wheels for this machine, downloaded once for all xdist workers."""
    base = tmp_path_factory.getbasetemp()
    shared = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "wheels"
    shared.mkdir(exist_ok=True)
    with FileLock(shared / "lock"):
        if not (shared / "done").exists():
            download_wheels(shared, "{}.{}".format(*sys.version_info), platform.machine())
            (shared / "done").touch()
    return shared / "wheelhouse"
