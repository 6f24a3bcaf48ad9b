"""The settings of a run at another commit."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from presmoke.settings.load import load_settings
from presmoke.settings.table import OPTIONS, Cards, Settings, options_of
from presmoke.suite.select import SetupsOnly

OF_THE_HOST = (
    *(option.name for option in options_of(Cards)),
    *("arch", "modes", "ascend_home_dir", "card_wait_timeout", "log_limit_mb"),
    *("jobs", "make_jobs", "npu_slots", "cpu_run_slots"),
)
"""These are the user's, wherever they were set."""
OF_THE_PROJECT = (
    *("timeout", "cpu_run_timeout", "build_timeout", "verify_timeout"),
    *("werror", "stages", "profile"),
)
"""An edit of one in presmoke.toml is part of the change, so the commit's own file sets them.

All other options keep their defaults: such a run uploads nothing and excuses nothing, and it
installs its own prerequisites.
"""


def settings_at(root: Path, user: Settings, own: Mapping[str, object]) -> Settings:
    """`root` is the project in the other commit's worktree. `own` beats all."""
    config = user.config
    if config and config.is_relative_to(user.project_root):
        there = root / config.relative_to(user.project_root)
        config = there if there.exists() else config
    commits = load_settings({"project_root": str(root), "config": config and str(config)}, {})
    origins = dict.fromkeys(OF_THE_HOST, user)
    for name in OF_THE_PROJECT:
        is_given = user.came_from_flag(name) or user.source(name) in OPTIONS[name].variables
        origins[name] = user if is_given else commits
    values = {name: getattr(origin, name) for name, origin in origins.items()}
    sources = {name: each.sources[name] for name, each in origins.items() if name in each.sources}
    sources.setdefault("arch", "this run's arch")
    values.update(own, project_root=root, is_other_commit=True)
    return Settings(values, sources, commits.tables)


def settings_for_setups(user: Settings, names: Sequence[str], out: Path) -> Settings:
    """For a run of nothing but these set-ups, in the user's checkout."""
    kept = ("project_root", *OF_THE_HOST, *OF_THE_PROJECT)
    values = {name: getattr(user, name) for name in kept}
    sources = {name: user.sources[name] for name in kept if name in user.sources}
    sources.setdefault("arch", "this run's arch")
    values.update(out=out, setups=tuple(names), profile=False, is_other_commit=True)
    return SetupsOnly(values, sources, user.tables)
