"""The URLs of stored runs, and the keys of their files."""

import os
import re
from urllib.parse import quote_from_bytes, unquote_to_bytes

from msgspec import Struct

from presmoke.util.errors import PresmokeError

SCHEMES = ("s3", "gs", "az", "obs", "oss", "file")

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://([^/]*)(.*)", re.DOTALL)
# Control characters and bytes that are not UTF-8, which no store takes; a backslash, which Azure
# reads as a slash; obstore's suffix for unfinished local files; and what looks like an escape.
_UNSAFE = r"[\x00-\x1f\x7f\\\ud800-\udfff]|#(?=\d+(?:/|\Z))|%(?=[0-9A-Fa-f]{2})"


class StoreUrl(Struct, frozen=True):
    scheme: str
    bucket: str  # empty for file://
    prefix: str  # escaped, with no slash at either end

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.prefix}"

    def child(self, name: str) -> "StoreUrl":
        part = key_of(name).replace("?", "%3F")
        return StoreUrl(self.scheme, self.bucket, f"{self.prefix}/{part}".lstrip("/"))

    @property
    def directory(self) -> str:
        """Where a file:// URL points."""
        return "/" + path_of(self.prefix)


def is_url(text: str) -> bool:
    """Whether `text` is meant as a URL and not as a path, be it one that we support or not."""
    return _URL.fullmatch(text.strip()) is not None


def check_url(url: str) -> StoreUrl:
    """Parse `url`. An error quotes only parts that cannot hold a credential."""
    match = _URL.fullmatch(url.strip())
    supported = ", ".join(f"{scheme}://" for scheme in SCHEMES)
    if not match:
        raise PresmokeError(
            f"a store's URL starts with one of {supported} (for a directory: file:///its/path)"
        )
    scheme, bucket, path = match[1].lower(), match[2], match[3]
    if scheme not in SCHEMES:
        raise PresmokeError(f"{scheme}:// is not a kind of store; use one of {supported}")
    parts = [part for part in path.split("/") if part]
    if not url.strip().isprintable():
        raise PresmokeError(f"the {scheme}:// URL holds a character that cannot be printed")
    if scheme == "file":
        if bucket not in ("", "localhost"):
            raise PresmokeError("a file:// URL takes an absolute path, as in file:///srv/runs")
        if "%00" in path:
            raise PresmokeError("a file:// URL cannot hold %00")
        return StoreUrl(scheme, "", os.path.normpath("/" + "/".join(parts)).lstrip("/"))
    if "?" in url or "@" in bucket or ":" in bucket:
        raise PresmokeError(
            f"a {scheme}:// URL holds only a bucket and a path; "
            "give credentials and endpoints in the vendor's variables"
        )
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", bucket):
        raise PresmokeError(f"the URL needs a valid bucket name, as in {scheme}://bucket/runs")
    if "." in parts or ".." in parts:
        raise PresmokeError(f'the path of a {scheme}:// URL cannot hold "." or ".."')
    return StoreUrl(scheme, bucket, "/".join(parts))


def key_of(path: str) -> str:
    """The key that stores a relative path: the path itself, unless it has to be escaped."""
    return re.sub(_UNSAFE, lambda unsafe: quote_from_bytes(os.fsencode(unsafe[0])), path)


def path_of(key: str) -> str:
    return os.fsdecode(unquote_to_bytes(key))
