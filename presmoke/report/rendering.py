"""Render the templates of a run's reports, with a team's own in place of the bundled ones."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import jinja2

from presmoke.util.bundle import bundled
from presmoke.util.errors import PresmokeError, did_you_mean
from presmoke.util.files import read_text
from presmoke.util.jinja import make_environment

MAX_TEMPLATE_BYTES = 2**22


class Renderer:
    """A team's template replaces the bundled one of the same name."""

    def __init__(self, custom_dir: Path | None, warn: Callable[[str], None]) -> None:
        self._custom_dir = custom_dir
        self._warn = warn
        own = jinja2.FileSystemLoader(bundled("templates"))
        self._bundled = _environment(own, is_bundled=True)
        self._custom = self._bundled
        if custom_dir is not None:
            # The page of a profile is rendered by the analysis, which takes no templates.
            known = [name for name in own.list_templates() if not name.startswith("profile/")]
            theirs = _read_custom(custom_dir, known, warn)
            loaders = [jinja2.DictLoader(theirs), jinja2.PrefixLoader({"bundled": own}), own]
            their_assets = jinja2.FileSystemLoader(custom_dir)
            self._custom = _environment(
                jinja2.ChoiceLoader([*loaders, their_assets]), is_bundled=False
            )
            for name in (name for name in theirs if name.endswith(".j2")):
                try:
                    self._custom.get_template(name)
                except jinja2.TemplateSyntaxError as error:
                    where = f"{custom_dir / name}: line {error.lineno}"
                    raise PresmokeError(f"{where}: {error.message}") from None

    def compile_all(self) -> None:
        for name in self._bundled.list_templates(["j2"]):
            self._bundled.get_template(name)

    def render(self, name: str, values: dict[str, Any]) -> str:
        """Render a template. If a team's own fails, warn and use the bundled one."""
        if self._custom is not self._bundled:
            try:
                return self._custom.get_template(name).render(values)
            except Exception as error:
                self._warn(f"{self._custom_dir}/{name}: {error}; the bundled template is used")
        return self._bundled.get_template(name).render(values)


def _read_custom(directory: Path, known: list[str], warn: Callable[[str], None]) -> dict[str, str]:
    if not directory.is_dir():
        raise PresmokeError(f"--template-dir: {directory} is not a directory")
    found = {str(path.relative_to(directory)): path for path in directory.rglob("*")}
    files = {name: path for name, path in found.items() if name in known or path.suffix == ".j2"}
    if not files.keys() & set(known):
        hints = (did_you_mean(path.name, known) for path in directory.iterdir())
        warn(f"{directory} replaces no bundled template{next(filter(None, hints), '')}")
    return {name: read_text(path, limit=MAX_TEMPLATE_BYTES) for name, path in files.items()}


def _marked(quotes: Iterable[tuple[str, bool]]) -> str:
    """Lines of a log as plain text, with an arrow after the cause."""
    return "\n".join(f"{line}    <-- cause" if is_cause else line for line, is_cause in quotes)


def _environment(loader: jinja2.BaseLoader, is_bundled: bool) -> jinja2.Environment:
    environment = make_environment(loader, is_bundled)
    environment.filters["marked"] = _marked
    return environment
