"""Build the obstore client."""

import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from obstore.store import AzureStore, GCSStore, LocalStore, S3Store

from presmoke import __version__
from presmoke.cloud.stores.access import Access
from presmoke.cloud.stores.roles import role_credentials
from presmoke.cloud.url import StoreUrl

Store = S3Store | GCSStore | AzureStore | LocalStore

_CLIENT = {
    "allow_http": True,  # only an endpoint that the user spelled http:// is affected
    "connect_timeout": timedelta(seconds=4),
    "timeout": timedelta(days=1),  # it covers a whole download; the supervisor watches for stalls
    "user_agent": f"presmoke/{__version__}",
}
_RETRIES = {"max_retries": 6, "retry_timeout": timedelta(minutes=10)}
# Should obstore ever pass over the credentials that it is given, it finds no service to ask.
_NO_METADATA_SERVICE = {
    "s3": {"metadata_endpoint": "disabled:"},
    "azure": {"msi_endpoint": "disabled:"},
}


def open_store(url: StoreUrl, access: Access, backoff: object, secrets: set[str]) -> Store:
    """A client for `url`. Credentials that it fetches are added to `secrets`."""
    if access.protocol == "local":
        return LocalStore(url.directory)
    kinds: dict[str, Callable[..., Store]] = {"s3": S3Store, "gcs": GCSStore, "azure": AzureStore}
    return kinds[access.protocol](
        url.bucket,
        prefix=url.prefix or None,
        config=access.options | _NO_METADATA_SERVICE.get(access.protocol, {}),
        client_options=_CLIENT,
        retry_config=_RETRIES | {"backoff": backoff},
        credential_provider=_credential_provider(access, secrets),
    )


def _credential_provider(access: Access, secrets: set[str]) -> Callable[[], Any] | None:
    if access.bearer_token:
        return lambda: {"token": access.bearer_token, "expires_at": None}
    if (provider := access.role_from) is None:
        return None

    def fetch() -> dict[str, Any]:
        credentials = role_credentials(provider, os.environ)
        secrets.update(value for value in credentials.values() if isinstance(value, str))
        return credentials

    # The first fetch is made here, where its error is not yet wrapped in obstore's.
    first = [fetch()]
    return lambda: first.pop() if first else fetch()
