"""Set Jinja up so that every value is escaped for its format, unless it is marked safe."""

import os
import sys
from contextlib import suppress
from importlib.util import cache_from_source

import jinja2
from jinja2.bccache import Bucket
from markupsafe import Markup

from presmoke.util import text


def make_environment(loader: jinja2.BaseLoader, is_bundled: bool = True) -> jinja2.Environment:
    """Only the bundled templates are kept in compiled form."""
    environment = jinja2.Environment(
        loader=loader,
        bytecode_cache=_CompiledTemplates() if is_bundled else None,
        autoescape=jinja2.select_autoescape(["html", "html.j2", "svg.j2"]),
        finalize=_finalize,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.filters["code"] = lambda value: Markup(text.markdown_code(str(value)))
    environment.filters["code_block"] = lambda value: Markup(text.markdown_code(value, block=True))
    environment.filters.update(iso_time=text.iso_time, duration=text.duration, counted=text.count)
    environment.globals["asset"] = _asset
    return environment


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
