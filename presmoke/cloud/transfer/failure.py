"""Turn a failure into one line that holds no credential."""

import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

from presmoke.util.errors import PresmokeError
from presmoke.util.text import one_line

_ADVICE = {
    "401": "check the credentials",
    "403": "check the credentials and what they may do",
    "404": "check that the bucket exists",
}
# Names in the error's debug form, which alone tells one network failure from another.
_NETWORK_CAUSES = {
    "ConnectionRefused": "the connection was refused",
    "dns error": "its name was not found",
    "InvalidCertificate": "its certificate is not trusted",
    "TimedOut": "the connection timed out",
    "IncompleteMessage": "the connection was cut",
    "IncompleteBody": "the connection was cut",
    "ConnectionReset": "the connection was cut",
    "BrokenPipe": "the connection was cut",
}


def explain(error: BaseException, secrets: Iterable[str]) -> str:
    if isinstance(error, PresmokeError):
        return one_line(str(error))
    if isinstance(error, OSError) and error.strerror:
        return one_line(f"{error.filename}: {error.strerror}" if error.filename else error.strerror)

    text = str(error)
    host = re.search(r"https?://([^/\s?]+)", text)
    server = host[1] if host else "the store"
    # Servers echo the request in the body of a refusal, so only its error code is kept.
    if status := re.search(r"status code: ((\d{3})[ A-Za-z]*)", text):
        code = re.search(r"<Code>(\w{1,64})</Code>", text)
        reason = f" ({_struck(code[1], secrets)})" if code else ""
        advice = f"; {_ADVICE[status[2]]}" if status[2] in _ADVICE else ""
        return f"{server} answered {status[1].strip()}{reason}{advice}"
    for mark, cause in _NETWORK_CAUSES.items():
        if mark in text:
            return f"{server}: {cause}"
    summary = re.sub(r"\?\S+", "", text.partition("\n")[0]) or type(error).__name__
    return one_line(_struck(summary, secrets))[:400]


def _struck(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        for spelling in (secret, quote(secret, safe=""), quote_plus(secret)):
            text = text.replace(spelling, "***")
    return text
