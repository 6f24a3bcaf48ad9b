"""Post to a receiver within a time limit. Answers may echo a credential, so none is quoted.

OpenTelemetry's own exporter takes a redirect, a web page or rejected spans for success, returns no
cause of a failure, and waits for ever for an answer that trickles.
"""

import gzip
import http.client
import ssl
import threading
import time
import urllib.error
import urllib.request
from concurrent import futures
from contextlib import suppress

from presmoke import __version__
from presmoke.cloud.otlp.config import TIMEOUT_VARIABLE, Config
from presmoke.util.errors import PresmokeError

PROTOBUF = "application/x-protobuf"
_PAUSES_S = (0.25, 0.5, 1.0)
_ANSWER_LIMIT = 2**20
_TEMPORARY = (429, 502, 503, 504)
_ADVICE = {
    401: "check OTEL_EXPORTER_OTLP_HEADERS",
    403: "check OTEL_EXPORTER_OTLP_HEADERS",
    404: "check the endpoint's path",
}


class _Temporary(PresmokeError):
    def __init__(self, cause: str, pause_s: float = 0) -> None:
        super().__init__(cause)
        self.pause_s = pause_s


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would hand our headers to whichever host a redirect names."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


class Client:
    """The time limit covers all its requests together."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._opener = urllib.request.build_opener(_NoRedirects, _https(config.certificate))
        self._deadline = time.monotonic() + config.time_limit_s

    def post(self, signal: str, message: bytes) -> bytes:
        """The answer, or nothing if it is not protobuf."""
        headers = {
            "User-Agent": f"presmoke/{__version__}",
            **self._config.headers[signal],
            "Content-Type": PROTOBUF,
            "Content-Encoding": "gzip",
        }
        url = f"{self._config.url}/v1/{signal}"
        request = urllib.request.Request(url, gzip.compress(message, 1), headers)
        for usual_pause in _PAUSES_S:
            try:
                return self._in_time(request)
            except _Temporary as failure:
                pause = max(usual_pause, failure.pause_s)
                if time.monotonic() + pause >= self._deadline:
                    raise
                time.sleep(pause)
        return self._in_time(request)

    def _in_time(self, request: urllib.request.Request) -> bytes:
        """A socket's timeout bounds neither a name lookup nor an answer that trickles."""
        answer: futures.Future[bytes] = futures.Future()

        def ask() -> None:
            try:
                answer.set_result(self._exchange(request))
            except Exception as error:
                answer.set_exception(error)

        if (left := self._deadline - time.monotonic()) > 0:
            threading.Thread(target=ask, daemon=True).start()
            with suppress(futures.TimeoutError):
                return answer.result(left)
        raise PresmokeError(f"not done in {self._config.time_limit_s:g} s ({TIMEOUT_VARIABLE})")

    def _exchange(self, request: urllib.request.Request) -> bytes:
        try:
            with self._opener.open(request, timeout=self._config.time_limit_s + 1) as response:
                body: bytes = response.read(_ANSWER_LIMIT)
                if response.length and len(body) < _ANSWER_LIMIT:
                    raise ConnectionResetError
                kind = response.headers.get_content_type()
        except urllib.error.HTTPError as error:
            with error:
                raise _refusal(error) from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise _network_failure(error) from None
        if kind == "text/html":
            raise PresmokeError("it answered with a web page, so it is no OTLP receiver")
        return body if kind == PROTOBUF else b""


def _https(certificate: str | None) -> urllib.request.HTTPSHandler:
    try:
        return urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=certificate))
    except OSError as error:
        raise PresmokeError(f"{certificate}: {error.strerror}") from None


def _refusal(error: urllib.error.HTTPError) -> PresmokeError:
    cause = f"it answered {error.code} {http.client.responses.get(error.code, '')}".strip()
    if error.code in _TEMPORARY:
        pause = error.headers.get("Retry-After", "").strip()
        return _Temporary(cause, float(pause) if pause.isdecimal() else 0)
    return PresmokeError(f"{cause}, so {_ADVICE[error.code]}" if error.code in _ADVICE else cause)


def _network_failure(error: Exception) -> PresmokeError:
    match error.reason if isinstance(error, urllib.error.URLError) else error:
        case ssl.SSLCertVerificationError():
            return PresmokeError("its certificate is not trusted (OTEL_EXPORTER_OTLP_CERTIFICATE)")
        case ConnectionRefusedError():
            return _Temporary("the connection was refused")
        case ConnectionError() | http.client.IncompleteRead():
            return _Temporary("the connection was cut")
        case OSError(strerror=str(cause)):
            return _Temporary(cause)
    return PresmokeError("no HTTP answer came; OTLP over HTTP is on port 4318, and gRPC on 4317")
