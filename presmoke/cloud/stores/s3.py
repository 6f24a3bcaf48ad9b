"""Amazon S3, and the stores that speak its protocol: Huawei OBS and Alibaba OSS."""

import configparser
import os
import re
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from presmoke.cloud.sources import variable
from presmoke.cloud.stores.access import (
    CREDENTIALS_FILE_LIMIT,
    Access,
    checked_endpoint,
    in_home,
    instance_role,
    options_from,
)
from presmoke.cloud.url import StoreUrl
from presmoke.util.errors import PresmokeError
from presmoke.util.files import read_text

_AWS_ENDPOINT = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
_AWS_REGION = ("AWS_REGION", "AWS_DEFAULT_REGION")
# Alibaba's hosts, and a private cloud's oss-<region>.<domain>. Any other is a bucket's own domain.
_OSS_SERVICE = r"\.aliyuncs\.com(:|/|$)|://oss-\w+-[\w-]+\.[\w-]+\."


class _KeyVariables(Struct, frozen=True):
    key_id: tuple[str, ...]
    secret: tuple[str, ...]
    token: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.key_id[0]} and {self.secret[0]}"

    def read(self, environ: Mapping[str, str]) -> dict[str, str]:
        keys = options_from(environ, access_key_id=self.key_id, secret_access_key=self.secret)
        if len(keys) == 1:
            raise PresmokeError(f"only one of {self} is set")
        return keys | options_from(environ, session_token=self.token) if keys else {}


class _Vendor(Struct, frozen=True):
    provider: str
    keys: _KeyVariables
    endpoint: tuple[str, ...]
    region: tuple[str, ...]
    host: str
    region_in_host: str


_AWS_KEYS = _KeyVariables(
    ("AWS_ACCESS_KEY_ID",), ("AWS_SECRET_ACCESS_KEY",), ("AWS_SESSION_TOKEN",)
)
_VENDORS = {
    "obs": _Vendor(
        "huawei",
        _KeyVariables(
            ("OBS_ACCESS_KEY_ID", "HUAWEICLOUD_SDK_AK"),
            ("OBS_SECRET_ACCESS_KEY", "HUAWEICLOUD_SDK_SK"),
            ("OBS_SECURITY_TOKEN", "HUAWEICLOUD_SDK_SECURITY_TOKEN"),
        ),
        endpoint=("OBS_ENDPOINT",),
        region=("OBS_REGION", "HUAWEICLOUD_REGION"),
        host="obs.{region}.myhuaweicloud.com",
        region_in_host=r"\bobs\.([a-z0-9-]+)\.myhuaweicloud\.",
    ),
    "oss": _Vendor(
        "alibaba",
        _KeyVariables(
            ("OSS_ACCESS_KEY_ID", "ALIBABA_CLOUD_ACCESS_KEY_ID"),
            ("OSS_ACCESS_KEY_SECRET", "ALIBABA_CLOUD_ACCESS_KEY_SECRET"),
            ("OSS_SESSION_TOKEN", "ALIBABA_CLOUD_SECURITY_TOKEN"),
        ),
        endpoint=("OSS_ENDPOINT",),
        region=("OSS_REGION", "ALIBABA_CLOUD_REGION_ID"),
        host="oss-{region}.aliyuncs.com",
        region_in_host=r"\boss-([a-z0-9-]+?)(?:-internal)?\.aliyuncs\.",
    ),
}


def aws_access(environ: Mapping[str, str]) -> Access:
    options = options_from(
        environ,
        endpoint=_AWS_ENDPOINT,
        region=_AWS_REGION,
        virtual_hosted_style_request=("AWS_VIRTUAL_HOSTED_STYLE_REQUEST",),
        aws_server_side_encryption=("AWS_SERVER_SIDE_ENCRYPTION",),
        aws_sse_kms_key_id=("AWS_SSE_KMS_KEY_ID",),
    )
    if "endpoint" in options:
        options["endpoint"] = checked_endpoint(options["endpoint"])
    if "region" not in options and (region := _profile(environ, "config").get("region")):
        options["region"] = region
    keys = _AWS_KEYS.read(environ) or _web_identity(environ) or _profile_keys(environ)
    return _signed_with(keys, options, "aws", environ, _AWS_KEYS)


def compatible_access(url: StoreUrl, environ: Mapping[str, str]) -> Access:
    vendor = _VENDORS[url.scheme]
    keys = vendor.keys.read(environ)
    address = options_from(environ, endpoint=vendor.endpoint, region=vendor.region)
    if not (is_own := bool(address)):
        # AWS keys go only where the AWS endpoint variable sends them, never to another vendor.
        address = options_from(environ, endpoint=_AWS_ENDPOINT)
        if address:
            address |= options_from(environ, region=_AWS_REGION)
            keys = keys or _AWS_KEYS.read(environ)
    if not address:
        raise PresmokeError(
            f"set {vendor.region[0]} to the bucket's region, or {vendor.endpoint[0]}"
        )

    region = address.get("region", "").removeprefix("oss-")
    endpoint = checked_endpoint(address.get("endpoint") or vendor.host.format(region=region))
    if named := re.search(vendor.region_in_host, endpoint):
        region = named[1]
    is_custom = url.scheme == "oss" and is_own and not re.search(_OSS_SERVICE, endpoint.lower())
    options = _addressing(url.bucket, endpoint, is_custom) | ({"region": region} if region else {})
    return _signed_with(keys, options, vendor.provider, environ, vendor.keys)


def _addressing(bucket: str, endpoint: str, is_custom_domain: bool) -> dict[str, str]:
    """These vendors want the bucket in the host name, and obstore does not put it there."""
    scheme, _, host = endpoint.partition("://")
    if re.match(r"(localhost|[\d.]+|\[.*\])(:|/|$)", host):
        return {"endpoint": endpoint}
    # A bucket may itself be called "obs", like the first label of the vendor's host.
    has_bucket = host.startswith(f"{bucket}.") and host.removeprefix(f"{bucket}.").startswith(
        ("obs.", "oss-")
    )
    host = host if has_bucket or is_custom_domain else f"{bucket}.{host}"
    return {"endpoint": f"{scheme}://{host}", "virtual_hosted_style_request": "true"}


def _signed_with(
    keys: dict[str, str],
    options: dict[str, str],
    provider: str,
    environ: Mapping[str, str],
    variables: _KeyVariables,
) -> Access:
    role = None if keys else instance_role(provider, environ, str(variables))
    names = ("access_key_id", "secret_access_key", "session_token")
    return Access("s3", options | keys, tuple(keys[name] for name in names if name in keys), role)


def _web_identity(environ: Mapping[str, str]) -> dict[str, str]:
    """A role assumed with a token file, as on EKS and in GitHub Actions."""
    role = options_from(
        environ,
        role_arn=("AWS_ROLE_ARN",),
        web_identity_token_file=("AWS_WEB_IDENTITY_TOKEN_FILE",),
    )
    if len(role) < 2:
        return {}
    return role | options_from(
        environ,
        role_session_name=("AWS_ROLE_SESSION_NAME",),
        aws_endpoint_url_sts=("AWS_ENDPOINT_URL_STS",),
    )


def _profile_keys(environ: Mapping[str, str]) -> dict[str, str]:
    profile = _profile(environ, "config") | _profile(environ, "credentials")
    keys = {
        name: value
        for name in ("access_key_id", "secret_access_key", "session_token")
        if (value := profile.get(f"aws_{name}"))
    }
    if "access_key_id" in keys and "secret_access_key" in keys:
        return keys
    if name := variable(environ, "AWS_PROFILE"):
        raise PresmokeError(
            f'the AWS profile "{name}" holds no access keys; for SSO or a role, first run: '
            'eval "$(aws configure export-credentials --format env)"'
        )
    return {}


def _profile(environ: Mapping[str, str], file: str) -> dict[str, str]:
    """The current profile's section of ~/.aws/config or ~/.aws/credentials."""
    moved = variable(
        environ, "AWS_CONFIG_FILE" if file == "config" else "AWS_SHARED_CREDENTIALS_FILE"
    )
    path = Path(moved) if moved else in_home(environ, f".aws/{file}")
    if path is None or not os.path.isfile(path):
        return {}
    parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#", ";"))
    lines = read_text(path, limit=CREDENTIALS_FILE_LIMIT).split("\n")
    try:
        parser.read_file(line.strip() for line in lines)
    except configparser.Error as error:
        # The error's own text quotes the line, which may be a secret.
        number = getattr(error, "lineno", None) or getattr(error, "errors", [("?",)])[0][0]
        raise PresmokeError(f"{path}: line {number} is not part of a valid profile") from None
    name = variable(environ, "AWS_PROFILE") or "default"
    sections = [each for each in parser.sections() if each.split() in ([name], ["profile", name])]
    return {
        key: value.strip("\"'") for section in sections for key, value in parser[section].items()
    }
