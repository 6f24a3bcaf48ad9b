"""The pytest plugin: `--npu` for ordinary suites, `--presmoke` for cases. See docs/pytest.md.

Every pytest run in the environment imports this module, so all else is loaded on demand.
"""

import os

import pytest

from presmoke.pytest_plugin.lease import LEASE_VARIABLE, NpuLease, lease_of_stage

__all__ = ["NpuLease"]

_LEASE = pytest.StashKey[NpuLease]()
_SAW_THE_START = pytest.StashKey[bool]()
_RUN_NO_TEST = (
    *("help", "version", "markers", "cacheshow"),
    *("collectonly", "showfixtures", "show_fixtures_per_test"),
)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("presmoke", "Ascend NPU cards and presmoke cases")
    group.addoption(
        "--npu",
        dest="presmoke_npu",
        action="store_true",
        help="Lease a card for each worker, and retry hangs and device faults on other cards.",
    )
    group.addoption(
        "--npu-cards",
        dest="presmoke_cards",
        metavar="CARDS",
        help="auto, logic ids and ranges such as 0-3,6, or virtual:N. Default: $NPU_CARDS or auto.",
    )
    group.addoption(
        "--npu-cards-per-worker",
        dest="presmoke_cards_per_worker",
        type=int,
        default=1,
        metavar="N",
        help="The cards of a test that does not ask for more. Default: 1.",
    )
    group.addoption(
        "--npu-workers-per-card",
        dest="presmoke_workers_per_card",
        type=int,
        default=1,
        metavar="N",
        help="How many single-card workers share a card. A test that its neighbours may have "
        "spoiled runs again alone. Default: 1.",
    )
    group.addoption(
        "--npu-retries",
        dest="presmoke_retries",
        metavar="N",
        help="Extra attempts after a timeout or a device fault. Default: 2.",
    )
    group.addoption(
        "--npu-out",
        dest="presmoke_out",
        metavar="DIR",
        help="The session's run directory. Default: a new one in presmoke_reports.",
    )
    group.addoption(
        "--presmoke",
        dest="presmoke_cases",
        action="store_true",
        help="Collect presmoke cases, and run the gate on those that are selected.",
    )
    group.addoption(
        "--presmoke-args",
        action="append",
        metavar="FLAGS",
        help='Flags for that gate, such as --presmoke-args="--modes cpu --timeout 30".',
    )


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Runs before pytest's own, so the device variables are set before any conftest.py loads."""
    options, plugins = early_config.known_args_namespace, early_config.pluginmanager
    early_config.stash[_SAW_THE_START] = True
    if options.presmoke_npu and options.presmoke_cases:
        raise pytest.UsageError("--npu does not go with --presmoke, whose gate leases the cards")
    if options.presmoke_out and options.presmoke_cases:
        raise pytest.UsageError('--npu-out is for --npu: use --presmoke-args="--out DIR"')
    if options.presmoke_cases and not (options.help or options.version):
        from presmoke.pytest_plugin.cases.runner import CaseRunner

        plugins.register(CaseRunner(early_config))
    elif options.presmoke_npu and LEASE_VARIABLE in os.environ:
        from presmoke.pytest_plugin.workers.remote import Remote

        remote = Remote(early_config, os.environ.pop(LEASE_VARIABLE))
        early_config.stash[_LEASE] = remote.lease
        plugins.register(remote)
    elif options.presmoke_npu and not any(getattr(options, name, None) for name in _RUN_NO_TEST):
        from presmoke.pytest_plugin.workers.controller import Controller

        plugins.register(Controller(early_config))


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "npu(arch=None, cards=1, exclusive=False, provokes_error=False): with --npu, the chips "
        "and the cards that a test needs, whether it must have its card alone, and whether it "
        "makes the device report an error on purpose",
    )
    is_asked_for = config.option.presmoke_npu or config.option.presmoke_cases
    if is_asked_for and _SAW_THE_START not in config.stash:
        raise pytest.UsageError("load presmoke before conftest.py: -p presmoke.pytest_plugin")


@pytest.fixture(scope="session")
def npu(pytestconfig: pytest.Config) -> NpuLease:
    """The cards that this worker has leased. Without --npu or `presmoke exec`, a skip."""
    lease = pytestconfig.stash.get(_LEASE, None) or lease_of_stage(os.environ)
    if lease is None:
        pytest.skip("needs a card: run pytest with --npu")
    return lease
