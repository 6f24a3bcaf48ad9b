"""What the supervisor and the worker say to each other, one JSON line at a time."""

from msgspec import Struct

from presmoke.cloud.stores.access import Access
from presmoke.cloud.url import StoreUrl


class Send(Struct, frozen=True, tag=True):
    directory: bytes  # a path need not be UTF-8
    tags: dict[str, str | None]


class Receive(Struct, frozen=True, tag=True):
    directory: bytes  # exists, and is empty


class Job(Struct, frozen=True):
    task: Send | Receive
    url: StoreUrl
    access: Access


class Ended(Struct, frozen=True, tag=True):
    """The worker's last line. Those before it are Progress."""

    error: str | None = None
