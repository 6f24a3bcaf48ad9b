"""Fetch the credentials of an instance's role, for a user who asked for that.

obstore's own providers know neither Huawei nor Alibaba, nor AWS_CONTAINER_AUTHORIZATION_TOKEN.
Those in `obstore.auth` each need a vendor's whole SDK.
"""

import time
from collections.abc import Mapping
from datetime import datetime, timedelta, timezone
from typing import Any
from urllib.parse import urlencode

from presmoke.cloud.service import ServiceError, instance_service, service_at
from presmoke.cloud.sources import small_file, variable
from presmoke.util.errors import PresmokeError

_BUDGET_S = 8.0
_ECS_AGENT = "http://169.254.170.2"
# The services renew credentials well before they expire, so there is no need to read their dates.
# obstore asks again five minutes before this one.
_ASSUMED_LIFE = timedelta(minutes=6)


def role_credentials(provider: str, environ: Mapping[str, str]) -> dict[str, Any]:
    """Credentials in the form that obstore takes from a provider function."""
    try:
        credentials = _ask(provider, environ, time.monotonic() + _BUDGET_S)
    except ServiceError as error:
        raise PresmokeError(
            f"the {provider} metadata service gave no credentials: {error}"
        ) from None
    if not all(isinstance(value, str) and value for value in credentials.values()):
        raise PresmokeError(f"the {provider} metadata service gave incomplete credentials")
    return credentials | {"expires_at": datetime.now(timezone.utc) + _ASSUMED_LIFE}


def _ask(provider: str, environ: Mapping[str, str], deadline: float) -> dict[str, Any]:
    if provider == "aws" and (answer := _container_role(environ, deadline)) is not None:
        return _keys(answer, "AccessKeyId", "SecretAccessKey", "Token")
    service = instance_service(provider, environ, deadline)

    def only_role(directory: str) -> dict[str, Any]:
        return service.document(directory + service.text(directory).partition("\n")[0])

    match provider:
        case "aws":
            answer = only_role("/latest/meta-data/iam/security-credentials/")
            return _keys(answer, "AccessKeyId", "SecretAccessKey", "Token")
        case "alibaba":
            answer = only_role("/latest/meta-data/ram/security-credentials/")
            return _keys(answer, "AccessKeyId", "AccessKeySecret", "SecurityToken")
        case "huawei":
            answer = service.document("/openstack/latest/securitykey").get("credential")
            return _keys(answer, "access", "secret", "securitytoken")
        case "azure":
            query = {"api-version": "2018-02-01", "resource": "https://storage.azure.com/"}
            if client := variable(environ, "AZURE_CLIENT_ID"):
                query["client_id"] = client
            answer = service.document(f"/metadata/identity/oauth2/token?{urlencode(query)}")
        case _:
            answer = service.document("/computeMetadata/v1/instance/service-accounts/default/token")
    return {"token": answer.get("access_token")}


def _container_role(environ: Mapping[str, str], deadline: float) -> dict[str, Any] | None:
    """ECS, SageMaker and EKS Pod Identity serve a role of the container's own."""
    relative = variable(environ, "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")
    full = variable(environ, "AWS_CONTAINER_CREDENTIALS_FULL_URI")
    url = _ECS_AGENT + relative if relative else full
    if url is None:
        return None
    service, path = service_at(url, environ, deadline)
    file = variable(environ, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE")
    token = small_file(file) if file else variable(environ, "AWS_CONTAINER_AUTHORIZATION_TOKEN")
    if token:
        service.headers["Authorization"] = token
    return service.document(path)


def _keys(answer: object, key_id: str, secret: str, token: str) -> dict[str, Any]:
    fields = answer if isinstance(answer, dict) else {}
    return {
        "access_key_id": fields.get(key_id),
        "secret_access_key": fields.get(secret),
        "token": fields.get(token),
    }
