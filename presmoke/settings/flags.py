"""The options as command-line flags, and their help."""

import argparse
from collections.abc import Collection, Iterable
from typing import Any

from presmoke.settings.option import Option
from presmoke.settings.table import OPTIONS, SECTIONS, options_of

COMMON = (
    *("arch", "filter", "changed_since", "rerun_failed", "shard", "cards"),
    *("timeout", "repeat", "resume", "against", "out", "stream", "verbose"),
)
"""The options that `--help` shows where there are too many for one screen."""


class WholeParser(argparse.ArgumentParser):
    """A parser in which `add_flags` hides no flag."""


def add_flags(parser: argparse.ArgumentParser, names: Iterable[str] = OPTIONS) -> None:
    wanted = set(names)

    class HelpAll(argparse.Action):
        def __call__(self, *_: object, **__: object) -> None:
            whole = argparse.ArgumentParser(parser.prog, parser.usage, add_help=False)
            _add_sections(whole, wanted, shown=wanted)
            whole.print_help()
            parser.exit()

    if len(wanted) <= 2 * len(COMMON) or isinstance(parser, WholeParser):
        _add_sections(parser, wanted, shown=wanted)
    else:
        parser.add_argument("--help-all", action=HelpAll, nargs=0, help="show every flag and exit")
        parser.epilog = "These are the usual flags. --help-all and docs/settings.md have the rest."
        _add_sections(parser, wanted, shown=COMMON)


def _add_sections(
    parser: argparse.ArgumentParser, wanted: Collection[str], shown: Collection[str]
) -> None:
    for section in SECTIONS:
        group = parser.add_argument_group(section.__doc__)
        for option in options_of(section):
            if option.name in wanted:
                _add_flag(group, option, option.name in shown)


def _add_flag(group: argparse._ArgumentGroup, option: Option[Any], is_shown: bool) -> None:
    notes = [f"${name}" for name in option.variables[:1]]
    if option.shown_default:
        notes.append(f"default: {option.shown_default}")
    help_text = f"{option.help} [{'; '.join(notes)}]" if notes else option.help
    help_text = help_text if is_shown else argparse.SUPPRESS
    how: dict[str, Any] = {"metavar": option.metavar}
    if option.is_switch:
        how = {"action": "store_const", "const": True}
    elif option.repeatable:
        how["action"] = "append"
    elif option.bare is not None:
        how.update(nargs="?", const=option.bare)
    group.add_argument(option.flag, *option.aliases, dest=option.name, help=help_text, **how)
    for flag in option.off_flags:
        is_listed = is_shown and flag == option.negation
        shown = f"The opposite of {option.flag}." if is_listed else argparse.SUPPRESS
        group.add_argument(flag, dest=option.name, action="store_const", const=False, help=shown)
