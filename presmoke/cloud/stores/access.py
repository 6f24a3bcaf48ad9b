"""Work out how to reach a store, from its vendor's usual variables.

Given no credentials, obstore asks the instance's metadata service for some. So every Access
names a whole set of credentials, and where there is none we stop here. obstore itself reads
no AWS profile, no Azure connection string and no variable of OBS or OSS.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import msgspec

from presmoke.cloud.sources import is_on, variable
from presmoke.util.errors import PresmokeError

ROLE_SWITCH = "PRESMOKE_INSTANCE_CREDENTIALS"
CREDENTIALS_FILE_LIMIT = 2**20


class Access(msgspec.Struct, frozen=True):
    protocol: Literal["s3", "gcs", "azure", "local"]
    options: dict[str, str] = {}  # obstore's configuration
    secrets: tuple[str, ...] = ()  # to be struck from messages
    role_from: str | None = None  # the provider whose instance role the user asked for
    bearer_token: str | None = None


def options_from(environ: Mapping[str, str], **names: tuple[str, ...]) -> dict[str, str]:
    """Each option that one of its variables sets."""
    options = {}
    for option, candidates in names.items():
        if value := variable(environ, *candidates):
            if not value.isprintable():
                name = next(name for name in candidates if variable(environ, name))
                raise PresmokeError(f"{name} holds a line break or another unprintable character")
            options[option] = value
    return options


def checked_endpoint(endpoint: str) -> str:
    """`endpoint` with a scheme. Vendors' consoles show it without one."""
    url = (endpoint if "://" in endpoint else f"https://{endpoint}").rstrip("/")
    if not re.fullmatch(r"https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?(/[\w./-]*)?", url):
        raise PresmokeError(
            "the store's endpoint must look like https://host:port, with no credentials in it"
        )
    return url


def instance_role(provider: str, environ: Mapping[str, str], otherwise: str) -> str:
    """The last resort, which the user must have chosen."""
    if not is_on(environ, ROLE_SWITCH):
        raise PresmokeError(
            f"no credentials: set {otherwise}, or {ROLE_SWITCH}=1 to use this instance's role"
        )
    return provider


def in_home(environ: Mapping[str, str], path: str) -> Path | None:
    home = variable(environ, "HOME")
    return Path(home, path) if home else None
