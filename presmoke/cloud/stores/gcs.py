"""Google Cloud Storage."""

import os
from collections.abc import Mapping
from pathlib import Path

import msgspec

from presmoke.cloud.sources import variable
from presmoke.cloud.stores.access import (
    CREDENTIALS_FILE_LIMIT,
    Access,
    checked_endpoint,
    in_home,
    instance_role,
    options_from,
)
from presmoke.util.errors import PresmokeError
from presmoke.util.files import read_text

_KEY_FILE = (
    "GOOGLE_SERVICE_ACCOUNT",
    "GOOGLE_SERVICE_ACCOUNT_PATH",
    "GOOGLE_APPLICATION_CREDENTIALS",
)
_TOKEN = ("GOOGLE_OAUTH_ACCESS_TOKEN", "CLOUDSDK_AUTH_ACCESS_TOKEN", "GOOGLE_BEARER_TOKEN")


class _Key(msgspec.Struct, frozen=True):
    type: str = "service_account"
    private_key: str = ""
    private_key_id: str = ""
    client_secret: str = ""
    refresh_token: str = ""


def gcs_access(environ: Mapping[str, str]) -> Access:
    options = {}
    emulator = variable(environ, "STORAGE_EMULATOR_HOST")
    if emulator and "://" not in emulator:
        emulator = f"http://{emulator}"
    if endpoint := variable(environ, "GOOGLE_BASE_URL") or emulator:
        options["base_url"] = checked_endpoint(endpoint)

    if token := options_from(environ, token=_TOKEN).get("token"):
        return Access("gcs", options, (token,), bearer_token=token)
    if text := variable(environ, "GOOGLE_SERVICE_ACCOUNT_KEY"):
        return _with_key(text, None, options)
    for name in _KEY_FILE:
        if path := variable(environ, name):
            # The value is not quoted: people put the key itself there, plain or in base64.
            if not os.path.isfile(path):
                raise PresmokeError(
                    f"{name} names no file; if it holds a key, use GOOGLE_SERVICE_ACCOUNT_KEY"
                )
            return _with_key_file(Path(path), options)
    if emulator:
        return Access("gcs", options, bearer_token="emulator")
    login = in_home(environ, ".config/gcloud/application_default_credentials.json")
    if login and os.path.isfile(login):
        return _with_key_file(login, options)
    role = instance_role("gcp", environ, "GOOGLE_APPLICATION_CREDENTIALS")
    return Access("gcs", options, role_from=role)


def _with_key_file(path: Path, options: dict[str, str]) -> Access:
    return _with_key(read_text(path, limit=CREDENTIALS_FILE_LIMIT), path, options)


def _with_key(text: str, path: Path | None, options: dict[str, str]) -> Access:
    origin = path or "GOOGLE_SERVICE_ACCOUNT_KEY"
    try:
        key = msgspec.json.decode(text, type=_Key)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise PresmokeError(f"{origin}: not a Google key in JSON: {error}") from None
    secrets = (
        *key.private_key.split("\n"),
        key.private_key_id,
        key.client_secret,
        key.refresh_token,
    )
    if key.type == "service_account":
        return Access("gcs", options | {"service_account_key": text}, secrets)
    if key.type == "authorized_user" and path:
        return Access("gcs", options | {"application_credentials": str(path)}, secrets)
    raise PresmokeError(
        f'{origin}: credentials of type "{key.type}" are not supported; '
        f"set {_TOKEN[0]} to the output of: gcloud auth print-access-token"
    )
