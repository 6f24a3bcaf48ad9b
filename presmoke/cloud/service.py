"""Talk to a provider's metadata service.

These services also hand out credentials, so this uses `http.client`: it knows no proxy and
follows no redirect.
"""

import http.client
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any
from urllib.parse import urlsplit

import msgspec

from presmoke.cloud.sources import variable

_ANSWER_LIMIT = 2**20
# Where the hop limit is 1, a container's request for a session token is never answered.
_TOKEN_WAIT_S = 1.0

_LINK_LOCAL = "http://169.254.169.254"
_ADDRESSES = {"alibaba": "http://100.100.100.200"}
_FIXED_HEADERS = {"azure": {"Metadata": "true"}, "gcp": {"Metadata-Flavor": "Google"}}
# Where to ask for a session token, and the header that then carries it.
_SESSIONS = {
    "aws": ("/latest/api/token", "X-aws-ec2-metadata-token"),
    "huawei": ("/meta-data/latest/api/token", "X-Metadata-Token"),
    "alibaba": ("/latest/api/token", "X-aliyun-ecs-metadata-token"),
}


class ServiceError(Exception):
    """Says what went wrong, and never quotes an answer."""


class NotServed(ServiceError):
    """The service has no such field."""


class Service:
    """One service, until `deadline` on the monotonic clock."""

    def __init__(self, address: str, environ: Mapping[str, str], deadline: float) -> None:
        self._address = variable(environ, "PRESMOKE_METADATA_URL") or address
        self._deadline = deadline
        self.headers: dict[str, str] = {}

    def text(self, path: str) -> str:
        return self._request("GET", path, self.headers, self._deadline)

    def document(self, path: str) -> dict[str, Any]:
        try:
            return msgspec.json.decode(self.text(path), type=dict[str, Any])
        except (msgspec.DecodeError, RecursionError):
            raise ServiceError(f"{path}: the answer is not a JSON object") from None

    def start_session(self, path: str, header: str) -> None:
        """Get a token if there is one to get: older services work without."""
        deadline = min(self._deadline, time.monotonic() + _TOKEN_WAIT_S)
        with suppress(ServiceError):
            token = self._request("PUT", path, {f"{header}-ttl-seconds": "60"}, deadline)
            self.headers[header] = token

    def _request(self, method: str, path: str, headers: dict[str, str], deadline: float) -> str:
        try:
            address = urlsplit(self._address if "://" in self._address else f"//{self._address}")
            if not address.hostname or address.scheme not in ("http", ""):
                raise ServiceError("the address of the service must be an http:// URL")
            timeout = max(deadline - time.monotonic(), 0.001)
            connection = http.client.HTTPConnection(address.hostname, address.port or 80, timeout)
            with closing(connection):
                connection.request(method, address.path.rstrip("/") + path, headers=headers)
                response = connection.getresponse()
                body = response.read(_ANSWER_LIMIT)
        except TimeoutError:
            raise ServiceError("no answer in time") from None
        except OSError as error:
            raise ServiceError(error.strerror or "the connection was cut") from None
        except (ValueError, http.client.HTTPException):
            raise ServiceError("the address or the answer is not valid HTTP") from None
        if response.status != 200:
            kind = NotServed if response.status == 404 else ServiceError
            raise kind(f"{path}: status {response.status}")
        if response.length:
            raise ServiceError(f"{path}: the answer is cut short or too long")
        return body.decode(errors="replace").strip()


def instance_service(provider: str, environ: Mapping[str, str], deadline: float) -> Service:
    service = Service(_ADDRESSES.get(provider, _LINK_LOCAL), environ, deadline)
    service.headers.update(_FIXED_HEADERS.get(provider, {}))
    if provider in _SESSIONS:
        service.start_session(*_SESSIONS[provider])
    return service


def service_at(url: str, environ: Mapping[str, str], deadline: float) -> tuple[Service, str]:
    """The service and the path of a URL that a container platform gave us."""
    scheme, _, rest = url.partition("://")
    host, slash, path = rest.partition("/")
    return Service(f"{scheme}://{host}", environ, deadline), slash + path
