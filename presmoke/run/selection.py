"""Select the cases of a run, also from an earlier run's failures or a list."""

import copy
import os
from collections.abc import Callable, Iterable

from presmoke.model.case import MODES, CaseKey
from presmoke.record.merge import refuse_pytest_session
from presmoke.run.resume import is_this_shard, run_to_repeat, to_run_again
from presmoke.run.under_test.arch import default_arch
from presmoke.settings.table import Settings
from presmoke.suite.case_list import read_case_list
from presmoke.suite.select import Selected, select
from presmoke.util.errors import PresmokeError
from presmoke.util.text import listed


def select_cases(settings: Settings, find_arch: Callable[[], None] | None = None) -> Selected:
    """`find_arch` takes the place of `default_arch`, for a run that has keepers and hosts."""
    only, is_split = None, False
    if settings.rerun_failed is not None:
        earlier = refuse_pytest_session(run_to_repeat(settings))
        only = to_run_again(settings, earlier)
        is_split = is_this_shard(earlier, settings)
    if find_arch:
        find_arch()
    else:
        default_arch(settings, os.environ)
    if settings.cases_from is not None:
        keys = read_case_list(settings.cases_from)
        if modes := tuple(mode for mode in MODES if any(key.mode == mode for key in keys)):
            settings.default_to(modes=modes)
        only = {key: (only or {}).get(key, "") for key in keys if only is None or key in only}
    if is_split:
        settings = copy.copy(settings)
        vars(settings)["shard"] = None
    selected = select(settings, only)
    if set(settings.selection_flags[::2]) == {"--rerun-failed"}:
        _check_none_is_gone(only or {}, selected, settings)
    return selected


def _check_none_is_gone(owed: Iterable[CaseKey], selected: Selected, settings: Settings) -> None:
    """A renamed case must not turn its failure into a green rerun."""
    gone = [k.label for k in owed if k not in selected.everything and k.mode in settings.modes]
    if gone:
        raise PresmokeError(
            f"--rerun-failed: the project no longer has {listed(gone)}. Run without that flag"
        )
