"""Find the secrets in an environment, and mask them in output."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from presmoke.util.files import replacing

Secrets = Sequence[bytes]
"""Every spelling that is to be masked."""

MASK = b"***"
SHORTEST_SECRET = 6
"""Masking a shorter text would garble ordinary output, and so give the text away."""
_BLOCK_BYTES = 2**20

_PASSWORD = r"PASS_?(WORD|WD|PHRASE|CODE)S?|_(PASS|PWD|PW|PSW|PIN)"
_PASSWORD_NAME = re.compile(rf"({_PASSWORD})\d*_")
_SECRET_NAME = re.compile(
    rf"({_PASSWORD}|TOKENS?|SECRETS?|CREDENTIALS?|(_|API|ACCESS|ACCOUNT|SECRET|PRIVATE)KEYS?"
    r"|_(AUTH|AUTHORIZATION|BEARER|CREDS|COOKIE|PAT|JWT|SAS|SIG|SIGNATURE|AK|SK|WEBHOOK))\d*_"
)
_PUBLIC_NAME = re.compile(
    r"_(FILE|PATH|DIR|NAME|USER|USERNAME|HOST|TYPE|MODE|METHOD|(?<!WEBHOOK_)(URL|URI)|ENDPOINT)_$"
    r"|_(PUBLIC|CACHE|SORT|TILING)_KEY_|_(BOS|EOS|PAD|UNK|SEP|STOP|SPECIAL)_TOKENS?_|^_BASH_FUNC_"
)
_NUMBERS = re.compile(r"[-+]?[\d.]{1,11}([,:eE][-+]?[\d.]{1,11})*[kKMG]?")
# Switches say nothing, and JUnit must still be readable once it is masked.
_ORDINARY_WORDS = (
    "enabled disabled default required optional testsuites testcase classname failures errors "
    "skipped message system-out system-err properties property version encoding status notrun"
)
_KNOWN_FORMS = re.compile(
    r"\b(?:gh[pousr]_|github_pat_|gl(?:pat|cbt|rt|dt)-|xox[abprs]-|pypi-AgE)[\w-]{16,}"
    r"|\bhf_[A-Za-z0-9]{30,}|\beyJ[\w-]{8,}\.eyJ[\w-]+\.[\w-]+"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]+-----END [A-Z ]*PRIVATE KEY-----"
)
_URL_LOGIN = re.compile(r"://([^\s/:@]*)(?::([^\s/]*))?@")
_ASSIGNMENT = re.compile(r"""(?<![\w-])([\w-]+)(?:=|": *")(?=["']?([^\s&;,"']+))""")
_AUTH_SCHEME = re.compile(r"\b(?:Bearer|Basic)(?: |%20)([\w.~+/=-]{12,})")


def secrets_in(environ: Mapping[str, str]) -> Secrets:
    """The secret values of these variables, as programs would print them."""
    return tuple({form for item in environ.items() for form in _secrets_of(*item)})


def mask(data: bytes, secrets: Secrets) -> bytes:
    return Masker(secrets).feed(data, is_last=True)


def mask_text(text: str, secrets: Secrets) -> str:
    return mask(text.encode(errors="surrogatepass"), secrets).decode(errors="surrogatepass")


def mask_cut_text(text: str, secrets: Secrets) -> str:
    """Mask a text whose end was cut off, perhaps in the middle of a secret."""
    return Masker(secrets).feed(text.encode(errors="replace")).decode(errors="replace")


def mask_file(path: str | os.PathLike[str], secrets: Secrets) -> None:
    """Mask a plain file in place, also where XML has escaped a secret.

    A file without secrets is not written. Neither is a link, or anything that is not a file.
    """
    file = Path(path)
    if not secrets or file.is_symlink() or not file.is_file():
        return
    forms = tuple({form for secret in secrets for form in _xml_forms(secret)})
    status = file.stat()
    if sum(map(len, _masked_blocks(file, forms))) < status.st_size:
        with replacing(file) as masked:
            os.fchmod(masked.fileno(), status.st_mode & 0o777)
            masked.writelines(_masked_blocks(file, forms))


class Masker:
    """Masks a stream. It holds back the end of a piece while that could begin a secret."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._held = b""
        self._masked = 0
        """How many of the held bytes belong to a secret whose mask is already out."""

    @property
    def held_bytes(self) -> int:
        return len(self._held)

    def feed(self, data: bytes, is_last: bool = False) -> bytes:
        if not self._secrets:
            return data
        data = self._held + data
        end = len(data) if is_last else min(_unfinished(data, each) for each in self._secrets)
        pieces: list[bytes] = []
        done = self._masked
        for start, stop in sorted(_spans(data, self._secrets)):
            if start >= end:
                break
            if start >= done:
                pieces += data[done:start], MASK
            done = max(done, stop)
        pieces.append(data[done:end])
        self._held, self._masked = data[end:], max(done - end, 0)
        return b"".join(pieces)


def _spans(data: bytes, secrets: Secrets) -> Iterator[tuple[int, int]]:
    for secret in secrets:
        # Looking for one byte is many times faster than looking for several.
        start = data.find(secret) if all(byte in data for byte in secret[-8:]) else -1
        while start >= 0:
            yield start, start + len(secret)
            start = data.find(secret, start + 1)


def _unfinished(data: bytes, secret: bytes) -> int:
    """Where `data` ends with a beginning of `secret`. Its length if it does not."""
    start = data.find(secret[0], max(len(data) - len(secret) + 1, 0))
    while start >= 0 and not secret.startswith(data[start:]):
        start = data.find(secret[0], start + 1)
    return len(data) if start < 0 else start


def _masked_blocks(path: Path, secrets: Secrets) -> Iterator[bytes]:
    masker = Masker(secrets)
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            yield masker.feed(block)
    yield masker.feed(b"", is_last=True)


@lru_cache(maxsize=4096)
def _secrets_of(name: str, value: str) -> tuple[bytes, ...]:
    """Cached, since the stages of a run have nearly the same variables."""
    if len(value) < SHORTEST_SECRET:
        return ()
    found = [value] if _is_secret(name, value.strip()) else []
    if not value.startswith("/"):
        found += _secrets_within(value)
    # A program may print one line of a key, or all of them with other line ends.
    parts = {part.strip() for text in found for part in (text, *text.splitlines())}
    return tuple(
        os.fsencode(form)
        for part in parts
        if len(part) >= SHORTEST_SECRET and part.lower() not in _ORDINARY_WORDS
        for form in _printed_forms(part)
    )


def _is_secret(name: str, value: str) -> bool:
    words = f"_{name.upper().replace('-', '_')}_"
    if not _SECRET_NAME.search(words) or _PUBLIC_NAME.search(words) or _is_path(value):
        return False
    return bool(_PASSWORD_NAME.search(words)) or not _NUMBERS.fullmatch(value)


def _is_path(value: str) -> bool:
    """A key in base64 may begin with a slash too."""
    if not value.startswith("/"):
        return value.startswith(("./", "../", "~/"))
    top = value.split("/")[1]
    return bool(re.fullmatch(r"[a-z0-9_./-]+", value) or (top and os.path.isdir(f"/{top}")))


def _secrets_within(value: str) -> Iterator[str]:
    """The credentials in a URL, a header, a connection string or a list of flags."""
    yield from _KNOWN_FORMS.findall(value)
    yield from _AUTH_SCHEME.findall(value)
    yield from (text for name, text in _ASSIGNMENT.findall(value) if _is_secret(name, text))
    for user, password in _URL_LOGIN.findall(value):
        if len(password) >= SHORTEST_SECRET:
            from urllib.parse import unquote

            yield from (password, unquote(password))
        elif password:
            yield f"{user}:{password}"
        if len(user) >= 20:  # No person's name, but a token in its place.
            yield user


def _printed_forms(text: str) -> set[str]:
    """As it is, and as `set -x`, Python, JSON and a URL quote it."""
    if re.fullmatch(r"[\w.-]+", text, re.ASCII):
        return {text}
    import json
    from urllib.parse import quote

    shell = text.replace("'", "'\\''")
    return {text, shell, repr(text)[1:-1], json.dumps(text)[1:-1], quote(os.fsencode(text), "")}


def _xml_forms(secret: bytes) -> set[bytes]:
    """Writers of XML differ in which characters they escape, and how."""
    forms = {secret.replace(b"&", b"&amp;").replace(b"<", b"&lt;")}
    for plain, *escapes in (
        (b">", b"&gt;"),
        (b'"', b"&quot;", b"&#34;"),
        (b"'", b"&apos;", b"&#39;", b"&#x27;"),
        (b"\n", b"&#10;", b"&#x0A;"),
    ):
        forms |= {form.replace(plain, escape) for form in forms for escape in escapes}
    return {secret, *forms}
