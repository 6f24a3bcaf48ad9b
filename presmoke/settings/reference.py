"""The tables of docs/settings.md. `python -m presmoke.settings.reference` prints them."""

from typing import Any

from presmoke.settings.option import Option
from presmoke.settings.table import SECTIONS, options_of


def reference_tables() -> str:
    lines: list[str] = []
    for section in SECTIONS:
        lines += [f"## {section.__doc__}", "", "| Flag | Variable | Default | Meaning |"]
        lines += ["|---|---|---|---|", *map(_row, options_of(section)), ""]
    return "\n".join(lines)


def _row(option: Option[Any]) -> str:
    value = f"[{option.metavar}]" if option.bare else option.metavar
    flags = [f"{option.flag} {value}".strip(), *option.aliases, option.negation]
    cells = [flags, option.variables, [option.shown_default]]
    quoted = [", ".join(f"`{name}`" for name in cell if name) for cell in cells]
    meaning = option.help + (" Repeatable." if option.repeatable else "")
    return f"| {' | '.join(quoted)} | {meaning} |"


if __name__ == "__main__":
    print(reference_tables(), end="")
