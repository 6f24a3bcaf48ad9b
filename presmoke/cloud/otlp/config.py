"""Where to send, from `--otlp-endpoint` and OpenTelemetry's own variables.

A path or a header may hold a credential, so no error quotes either.
"""

import re
from collections.abc import Mapping
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from presmoke.cloud.sources import variable
from presmoke.util.errors import PresmokeError

SIGNALS = ("metrics", "traces")
TIMEOUT_VARIABLE = "OTEL_EXPORTER_OTLP_TIMEOUT"
DEFAULT_TIMEOUT_MS = 10_000


class Config(Struct, frozen=True, kw_only=True):
    url: str
    """Without the `/v1/<signal>` that each request adds."""
    server: str
    """How messages name it."""
    headers: dict[str, dict[str, str]]
    """By signal."""
    time_limit_s: float
    certificate: str | None
    resource: dict[str, str]


def read_config(endpoint: str, environ: Mapping[str, str]) -> Config:
    server = _server_of(endpoint)
    resource = _pairs("OTEL_RESOURCE_ATTRIBUTES", environ)
    if service := variable(environ, "OTEL_SERVICE_NAME"):
        resource["service.name"] = service
    return Config(
        url=re.sub(r"/v1/(traces|metrics)$", "", endpoint.rstrip("/")),
        server=server,
        headers={signal: _headers(signal, environ) for signal in SIGNALS},
        time_limit_s=_time_limit_s(environ),
        certificate=variable(environ, "OTEL_EXPORTER_OTLP_CERTIFICATE"),
        resource=resource,
    )


def _server_of(endpoint: str) -> str:
    if re.search(r"[@?#]", endpoint):
        raise PresmokeError(
            "the OTLP endpoint holds only a host and a path; "
            "give credentials in OTEL_EXPORTER_OTLP_HEADERS"
        )
    try:
        parts = urlsplit(endpoint)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            parts.hostname.encode("idna")
            if re.fullmatch(r"[!-~]+", endpoint):
                return parts.netloc
    except ValueError:
        pass
    raise PresmokeError(
        "the OTLP endpoint must be an http:// or https:// URL, such as http://collector:4318"
    )


def _headers(signal: str, environ: Mapping[str, str]) -> dict[str, str]:
    own = f"OTEL_EXPORTER_OTLP_{signal.upper()}_HEADERS"
    name = own if variable(environ, own) else "OTEL_EXPORTER_OTLP_HEADERS"
    headers = _pairs(name, environ)
    for key, value in headers.items():
        if not re.fullmatch(r"[\w.-]+", key, re.ASCII) or not re.fullmatch(r"[ -~]*", value):
            raise PresmokeError(f"{name} holds a character that an HTTP header cannot")
    return headers


def _pairs(name: str, environ: Mapping[str, str]) -> dict[str, str]:
    pairs = {}
    for number, item in enumerate((variable(environ, name) or "").split(","), 1):
        key, equals, value = (part.strip() for part in item.partition("="))
        if key and equals:
            pairs[key] = unquote(value).strip()
        elif item.strip():
            raise PresmokeError(f"{name}: item {number} is not of the form name=value")
    return pairs


def _time_limit_s(environ: Mapping[str, str]) -> float:
    text = variable(environ, TIMEOUT_VARIABLE) or str(DEFAULT_TIMEOUT_MS)
    if not re.fullmatch(r"[0-9]{1,8}", text) or not int(text):
        raise PresmokeError(f'{TIMEOUT_VARIABLE} takes milliseconds above 0, not "{text}"')
    return int(text) / 1000
