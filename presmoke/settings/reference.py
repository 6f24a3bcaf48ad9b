"""The tables of docs/settings.md.

`python -m presmoke.settings.reference` prints them, and with `--write` puts them in the page.
"""

import sys
from pathlib import Path
from typing import Any

from presmoke.settings.option import Option
from presmoke.settings.table import SECTIONS, options_of

_BEGIN = "<!-- Made by `python -m presmoke.settings.reference --write` -->\n\n"
_END = "\n<!-- End of the made part -->"


def with_fresh_tables(page: str) -> str:
    before, _, rest = page.partition(_BEGIN)
    return before + _BEGIN + reference_tables() + _END + rest.partition(_END)[2]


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
    if "--write" in sys.argv:
        path = Path(__file__).parents[2] / "docs" / "settings.md"
        path.write_text(with_fresh_tables(path.read_text(encoding="utf-8")), encoding="utf-8")
    else:
        print(reference_tables(), end="")
