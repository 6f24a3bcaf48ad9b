"""Azure Blob Storage."""

from collections.abc import Mapping
from urllib.parse import unquote

from presmoke.cloud.sources import is_on, variable
from presmoke.cloud.stores.access import Access, checked_endpoint, instance_role, options_from
from presmoke.util.errors import PresmokeError

_CONNECTION_STRING = "AZURE_STORAGE_CONNECTION_STRING"
_AZURITE = {"use_emulator": "true"}  # obstore knows its address, account and key
_SECRET_OPTIONS = ("account_key", "sas_key", "token", "client_secret")


def azure_access(environ: Mapping[str, str]) -> Access:
    options = _connection(environ) or _account(environ)
    if "endpoint" in options:
        options["endpoint"] = checked_endpoint(options["endpoint"])
    if "use_emulator" in options:
        return Access("azure", options)
    if "account_name" not in options:
        raise PresmokeError(f"set AZURE_STORAGE_ACCOUNT or {_CONNECTION_STRING}")
    if not options.keys() & set(_SECRET_OPTIONS):
        identity = _identity(environ)
        if not identity:
            wanted = f"AZURE_STORAGE_KEY, AZURE_STORAGE_SAS_TOKEN or {_CONNECTION_STRING}"
            return Access("azure", options, role_from=instance_role("azure", environ, wanted))
        options |= identity
    secrets = [options[name] for name in _SECRET_OPTIONS if name in options]
    for field in options.get("sas_key", "").lstrip("?").split("&"):
        if field.startswith("sig="):
            secrets.append(unquote(field.removeprefix("sig=")))
    return Access("azure", options, tuple(secrets))


def _connection(environ: Mapping[str, str]) -> dict[str, str]:
    text = options_from(environ, text=(_CONNECTION_STRING,)).get("text")
    if text is None:
        return {}
    pairs = (field.partition("=") for field in text.strip("\"'").split(";"))
    fields = {name.strip().lower(): value for name, _, value in pairs}
    if (variable(fields, "usedevelopmentstorage") or "").lower() == "true":
        return dict(_AZURITE)
    options = options_from(
        fields,
        account_name=("accountname",),
        account_key=("accountkey",),
        sas_key=("sharedaccesssignature",),
        endpoint=("blobendpoint",),
    )
    if "endpoint" in options:
        options.setdefault("account_name", options["endpoint"].split("://")[-1].split(".")[0])
    elif "account_name" not in options:
        raise PresmokeError(f"{_CONNECTION_STRING} has neither AccountName nor BlobEndpoint")
    elif suffix := variable(fields, "endpointsuffix"):
        protocol = variable(fields, "defaultendpointsprotocol") or "https"
        options["endpoint"] = f"{protocol}://{options['account_name']}.blob.{suffix}"
    return options


def _account(environ: Mapping[str, str]) -> dict[str, str]:
    options = options_from(
        environ,
        account_name=("AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_ACCOUNT_NAME"),
        account_key=("AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_ACCESS_KEY"),
        sas_key=("AZURE_STORAGE_SAS_TOKEN", "AZURE_STORAGE_SAS_KEY"),
        token=("AZURE_STORAGE_TOKEN",),
        endpoint=("AZURE_STORAGE_ENDPOINT", "AZURE_STORAGE_SERVICE_ENDPOINT", "AZURE_ENDPOINT"),
    )
    return options | _AZURITE if is_on(environ, "AZURE_STORAGE_USE_EMULATOR") else options


def _identity(environ: Mapping[str, str]) -> dict[str, str]:
    """A service principal with all that it needs to sign in, or else the Azure CLI's login."""
    principal = options_from(
        environ, client_id=("AZURE_CLIENT_ID",), tenant_id=("AZURE_TENANT_ID",)
    )
    proof = options_from(
        environ,
        client_secret=("AZURE_CLIENT_SECRET",),
        federated_token_file=("AZURE_FEDERATED_TOKEN_FILE",),
    )
    if len(principal) == 2 and proof:
        return principal | proof | options_from(environ, authority_host=("AZURE_AUTHORITY_HOST",))
    return {"use_azure_cli": "true"} if is_on(environ, "AZURE_USE_AZURE_CLI") else {}
