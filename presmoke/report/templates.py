"""The templates of a run's reports. Jinja is slow to load, so it waits until it is needed."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from presmoke.report.rendering import Renderer


class Templates:
    def __init__(self, custom_dir: Path | None, warn: Callable[[str], None]) -> None:
        """Raises PresmokeError for a mistake in a team's templates."""
        self._custom_dir = custom_dir
        self._warn = warn
        if custom_dir is not None:
            self.warm_up()

    def warm_up(self) -> None:
        """Load Jinja and compile the templates. Call it while the run is waiting for its stages."""
        self._renderer.compile_all()

    def render(self, name: str, /, **values: Any) -> str:
        return self._renderer.render(name, values)

    @cached_property
    def _renderer(self) -> "Renderer":
        from presmoke.report.rendering import Renderer

        return Renderer(self._custom_dir, self._warn)
