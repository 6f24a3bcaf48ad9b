"""Render the Jinja templates. Every value is escaped for its format unless it is marked safe."""

import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any

import jinja2
from jinja2.bccache import Bucket
from markupsafe import Markup

from presmoke.util import text
from presmoke.util.bundle import bundled
from presmoke.util.errors import PresmokeError, did_you_mean
from presmoke.util.files import read_text

MAX_TEMPLATE_BYTES = 2**22


class Renderer:
    """A team's template replaces the bundled one of the same name."""

    def __init__(self, custom_dir: Path | None, warn: Callable[[str], None]) -> None:
        self._custom_dir = custom_dir
        self._warn = warn
        own = jinja2.FileSystemLoader(bundled("templates"))
        self._bundled = _environment(own, _CompiledTemplates())
        self._custom = self._bundled
        if custom_dir is not None:
            # The page of a profile is rendered by the analysis, which takes no templates.
            known = [name for name in own.list_templates() if not name.startswith("profile/")]
            theirs = _read_custom(custom_dir, known, warn)
            loaders = [jinja2.DictLoader(theirs), jinja2.PrefixLoader({"bundled": own}), own]
            their_assets = jinja2.FileSystemLoader(custom_dir)
            self._custom = _environment(jinja2.ChoiceLoader([*loaders, their_assets]))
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


@jinja2.pass_eval_context
def _finalize(context: jinja2.nodes.EvalContext, value: object) -> object:
    """Escape a value for Markdown. For HTML, which Jinja escapes, only make it printable."""
    if value is None:
        return ""
    if isinstance(value, Markup | int | float):
        return value
    return text.printable(str(value)) if context.autoescape else text.markdown(str(value))


@jinja2.pass_environment
def _asset(environment: jinja2.Environment, name: str) -> Markup:
    """A file of the templates as it is. Unlike `include`, this compiles nothing."""
    assert environment.loader is not None
    return Markup(environment.loader.get_source(environment, name)[0])


def _marked(quotes: Iterable[tuple[str, bool]]) -> str:
    """Lines of a log as plain text, with an arrow after the cause."""
    return "\n".join(f"{line}    <-- cause" if is_cause else line for line, is_cause in quotes)


class _CompiledTemplates(jinja2.FileSystemBytecodeCache):
    """Compiling takes longer than rendering, so the result is kept where Python keeps ours."""

    def __init__(self) -> None:
        pattern = f"template-%s.{sys.implementation.cache_tag}"
        super().__init__(os.path.dirname(cache_from_source(__file__)), pattern)

    def get_source_checksum(self, source: str) -> str:
        """The compiled code also depends on Jinja, and on the options in this file."""
        made_with = (os.path.getmtime(path) for path in (__file__, jinja2.__file__))
        return super().get_source_checksum(f"{list(made_with)}{source}")

    def load_bytecode(self, bucket: Bucket) -> None:
        with suppress(Exception):  # A damaged file fails in any of pickle's ways.
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: Bucket) -> None:
        if not sys.dont_write_bytecode:
            with suppress(OSError):
                super().dump_bytecode(bucket)


def _environment(
    loader: jinja2.BaseLoader, cache: jinja2.BytecodeCache | None = None
) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=loader,
        bytecode_cache=cache,
        autoescape=jinja2.select_autoescape(["html.j2", "svg.j2"]),
        finalize=_finalize,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.filters["code"] = lambda value: Markup(text.markdown_code(str(value)))
    environment.filters["code_block"] = lambda value: Markup(text.markdown_code(value, block=True))
    environment.filters["marked"] = _marked
    environment.filters.update(iso_time=text.iso_time, duration=text.duration, counted=text.count)
    environment.globals["asset"] = _asset
    return environment
