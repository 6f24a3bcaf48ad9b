"""One row of the table of options."""

from collections.abc import Callable
from typing import Generic, TypeVar

from presmoke.settings import values

T = TypeVar("T")


class Option(Generic[T]):
    """Declared as an attribute of Settings, whose name gives the flag and the config key.

    Reading the attribute gives the default, unless a value was set on the instance.
    """

    def __init__(
        self,
        parse: Callable[[object], T],
        default: T,
        help: str,
        *,
        env: str = "",
        metavar: str = "",
        aliases: str = "",
        negation: str = "",
        repeatable: bool = False,
        bare: str | None = None,
    ) -> None:
        """`env` and `aliases` hold names between spaces. `bare` is the value of a lone flag.

        `negation` is an off flag that is worth showing in the help.
        """
        self.parse = parse
        self.default = default
        self.help = help
        self.variables = env.split()
        self.metavar = metavar
        self.aliases = aliases.split()
        self.negation = negation
        self.repeatable = repeatable
        self.bare = bare

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        self.flag = "--" + name.replace("_", "-")

    def __get__(self, instance: object, owner: type) -> T:
        return self.default

    @property
    def is_switch(self) -> bool:
        return self.parse is values.switch

    @property
    def off_flags(self) -> list[str]:
        """Every switch can be turned off, or no flag could beat a file that turns it on."""
        flags = [self.negation, f"--no-{self.flag[2:]}"] if self.is_switch else []
        return list(dict.fromkeys(filter(None, flags)))

    @property
    def shown_default(self) -> str:
        """Empty where the help says what happens without the option."""
        if self.default is None or self.is_switch:
            return ""
        if isinstance(self.default, tuple):
            return ",".join(self.default)
        return f"{self.default:g}" if isinstance(self.default, float) else str(self.default)
