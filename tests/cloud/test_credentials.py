import json

import pytest

from presmoke.cloud.stores import access_to
from presmoke.cloud.transfer.failure import explain
from presmoke.cloud.upload import upload_run
from presmoke.cloud.url import check_url
from presmoke.util.errors import PresmokeError
from tests.cloud.helpers import AWS_KEYS, SECRET, gcs_key, write_tree
from tests.cloud.servers import Reply

ROLE = {"PRESMOKE_INSTANCE_CREDENTIALS": "1"}
AWS_ROLE = '{"AccessKeyId": "ROLE", "SecretAccessKey": "s", "Token": "t"}'
BEARER = '{"access_token": "ROLE"}'
IAM = "/latest/meta-data/iam/security-credentials/"
RAM = "/latest/meta-data/ram/security-credentials/"
ROLE_ANSWERS = {
    "s3": ("aws", {IAM: "ci", f"{IAM}ci": AWS_ROLE}),
    "oss": (
        "alibaba",
        {RAM: "ci", f"{RAM}ci": '{"AccessKeyId":"ROLE","AccessKeySecret":"s","SecurityToken":"t"}'},
    ),
    "obs": (
        "huawei",
        {
            "/openstack/latest/securitykey": json.dumps(
                {"credential": {"access": "ROLE", "secret": "s", "securitytoken": "t"}}
            )
        },
    ),
    "gs": ("gcp", {"/computeMetadata/v1/instance/service-accounts/default/token": BEARER}),
    "az": (
        "azure",
        {
            "/metadata/identity/oauth2/token?api-version=2018-02-01"
            "&resource=https%3A%2F%2Fstorage.azure.com%2F": BEARER
        },
    ),
}


@pytest.fixture
def endpoints(environ, bucket):
    """Every vendor's endpoint is our bucket, and nobody has credentials."""
    names = "AWS_ENDPOINT_URL OBS_ENDPOINT OSS_ENDPOINT GOOGLE_BASE_URL AZURE_STORAGE_ENDPOINT"
    return environ | dict.fromkeys(names.split(), bucket.url) | {"AZURE_STORAGE_ACCOUNT": "account"}


def signed_by(bucket, mark):
    return bucket.objects and all(mark in each.headers["Authorization"] for each in bucket.requests)


def options(url, environ):
    return access_to(check_url(url), environ).options


@pytest.mark.parametrize("scheme", ROLE_ANSWERS)
def test_without_credentials_nobody_is_asked(scheme, run_dir, endpoints, bucket, metadata):
    halves = {"AZURE_CLIENT_ID": "c", "AWS_ROLE_ARN": "r", "PRESMOKE_CLOUD_METADATA": "1"}
    with pytest.raises(
        PresmokeError, match=r"no credentials: set .*PRESMOKE_INSTANCE_CREDENTIALS=1"
    ):
        upload_run(run_dir, f"{scheme}://runs", endpoints | halves)
    assert bucket.requests == metadata.requests == []


@pytest.mark.parametrize("scheme", ROLE_ANSWERS)
def test_the_instance_role_is_used_on_request(scheme, run_dir, endpoints, bucket, metadata):
    metadata.act_as(*ROLE_ANSWERS[scheme])
    upload_run(run_dir, f"{scheme}://runs", endpoints | ROLE)
    assert signed_by(bucket, "ROLE")


def test_a_container_has_a_role_of_its_own(run_dir, endpoints, bucket, metadata):
    metadata.fields, metadata.required = {"/v1/role": AWS_ROLE}, {"Authorization": "pod"}
    container = {
        "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{metadata.url}/v1/role",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN": "pod",
    }
    upload_run(run_dir, "s3://runs", endpoints | ROLE | container)
    assert signed_by(bucket, "ROLE")


def test_an_instance_without_a_role_is_a_clear_error(run_dir, endpoints):
    with pytest.raises(
        PresmokeError, match=r"the aws metadata service gave no credentials: .* 404"
    ):
        upload_run(run_dir, "s3://runs", endpoints | ROLE)


@pytest.mark.usefixtures("quick_retries")
def test_a_web_identity_goes_to_the_token_service(run_dir, endpoints, bucket, dead_url, tmp_path):
    identity = {
        "AWS_ROLE_ARN": "arn:aws:iam::42:role/ci",
        "AWS_WEB_IDENTITY_TOKEN_FILE": str(write_tree(tmp_path, {"jwt": "t0ken"}) / "jwt"),
        "AWS_ENDPOINT_URL_STS": dead_url.replace("http", "https"),
    }
    with pytest.raises(PresmokeError, match=r"the connection was refused$"):
        upload_run(run_dir, "s3://runs", endpoints | identity)
    assert bucket.requests == []


def test_an_azure_service_principal_signs_in(run_dir, endpoints, bucket, metadata):
    granted = Reply(200, '{"access_token": "PRINCIPAL", "expires_in": 3600}')
    metadata.fault = lambda request: request.path == "/tenant/oauth2/v2.0/token" and granted
    principal = {"AZURE_CLIENT_ID": "c", "AZURE_TENANT_ID": "tenant", "AZURE_CLIENT_SECRET": "s"}
    upload_run(run_dir, "az://runs", endpoints | principal | {"AZURE_AUTHORITY_HOST": metadata.url})
    assert signed_by(bucket, "Bearer PRINCIPAL")


def test_a_google_access_token_is_sent(run_dir, endpoints, bucket):
    upload_run(run_dir, "gs://runs", endpoints | {"GOOGLE_OAUTH_ACCESS_TOKEN": "TOKEN\n"})
    assert signed_by(bucket, "Bearer TOKEN")


def test_a_google_key_file_is_read_as_windows_saves_it(run_dir, environ, bucket, tmp_path):
    write_tree(tmp_path, {"key.json": f"{gcs_key(bucket.url)}\r\n".encode("utf-16")})
    key_file = {"GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "key.json")}
    upload_run(run_dir, "gs://runs", environ | key_file)
    assert bucket.objects["/runs/run-1/logs/add.log"] == b"pass\n"


def test_an_aws_profile_gives_keys_and_region(environ, tmp_path):
    files = {
        ".aws/credentials": "\ufeff[ci]\r\naws_access_key_id=id\r\n aws_secret_access_key=a%b \r\n",
        ".aws/config": "[default]\nregion = other\n[profile ci]\nregion = 'eu-west-1' # Ireland\n",
    }
    write_tree(tmp_path / "home", files)
    assert options("s3://b", environ | {"AWS_PROFILE": "ci"}) == {
        "access_key_id": "id",
        "secret_access_key": "a%b",
        "region": "eu-west-1",
    }


@pytest.mark.parametrize(
    ("url", "variable", "value", "host", "region"),
    [
        ("obs://b", "OBS_REGION", "cn-north-4", "b.obs.cn-north-4.myhuaweicloud.com", "cn-north-4"),
        (
            "obs://obs",
            "OBS_ENDPOINT",
            "obs.r.myhuaweicloud.com",
            "obs.obs.r.myhuaweicloud.com",
            "r",
        ),
        ("obs://b", "OBS_ENDPOINT", "b.obs.r.myhuaweicloud.com/", "b.obs.r.myhuaweicloud.com", "r"),
        ("oss://b", "OSS_REGION", "oss-cn-beijing", "b.oss-cn-beijing.aliyuncs.com", "cn-beijing"),
        (
            "oss://b",
            "OSS_ENDPOINT",
            "oss-r-internal.aliyuncs.com",
            "b.oss-r-internal.aliyuncs.com",
            "r",
        ),
    ],
)
def test_obs_and_oss_get_the_bucket_in_the_host_name(environ, url, variable, value, host, region):
    assert options(url, environ | ROLE | {variable: value}) == {
        "endpoint": f"https://{host}",
        "region": region,
        "virtual_hosted_style_request": "true",
    }


@pytest.mark.parametrize(
    ("endpoint", "host"),
    [
        ("runs.example.invalid", "runs.example.invalid"),
        ("oss.example.invalid", "oss.example.invalid"),
        ("oss-ci.example.invalid", "oss-ci.example.invalid"),
        ("oss-cn-lab-d01.example.invalid", "b.oss-cn-lab-d01.example.invalid"),
    ],
)
def test_an_oss_custom_domain_stands_for_its_bucket(run_dir, environ, bucket, endpoint, host):
    """Our bucket is the HTTP proxy, so it sees the host of each request and no name is resolved."""
    keys = {"OSS_ACCESS_KEY_ID": "id", "OSS_ACCESS_KEY_SECRET": "secret", "OSS_REGION": "cn-lab"}
    route = {"OSS_ENDPOINT": f"http://{endpoint}", "HTTP_PROXY": bucket.url}
    upload_run(run_dir, "oss://b/ci", environ | keys | route)
    assert bucket.requests[-1].target == f"http://{host}/ci/run-1/upload-manifest.json"
    assert signed_by(bucket, "/cn-lab/s3/")


def test_aws_variables_do_not_reach_another_vendor(run_dir, environ, bucket, dead_url, monkeypatch):
    with pytest.raises(PresmokeError, match="no credentials: set OBS_ACCESS_KEY_ID"):
        options("obs://runs", environ | AWS_KEYS | {"OBS_ENDPOINT": bucket.url})
    monkeypatch.setenv("AWS_SESSION_TOKEN", "t0ken")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", dead_url)
    obs = {"OBS_ENDPOINT": bucket.url, "HUAWEICLOUD_SDK_AK": "AK", "HUAWEICLOUD_SDK_SK": "SK"}
    upload_run(run_dir, "obs://runs", environ | obs)
    assert signed_by(bucket, "Credential=AK/")
    assert not any("t0ken" in str(each.headers) for each in bucket.requests)


def test_obs_takes_aws_keys_together_with_the_aws_endpoint(s3_environ, bucket):
    assert options("obs://runs", s3_environ) == options("s3://runs", s3_environ)


@pytest.mark.parametrize(
    ("url", "variables", "cause"),
    [
        ("s3://b", {"AWS_SECRET_ACCESS_KEY": "hunter2"}, "only one of AWS_ACCESS_KEY_ID and"),
        (
            "s3://b",
            AWS_KEYS | {"AWS_SESSION_TOKEN": "hunter2\n2"},
            "AWS_SESSION_TOKEN holds a line",
        ),
        ("s3://b", AWS_KEYS | {"AWS_ENDPOINT_URL": "http://u:hunter2@h"}, "no credentials in it"),
        ("s3://b", {"AWS_PROFILE": "sso"}, 'profile "sso" holds no access keys'),
        ("s3://b", {"AWS_SHARED_CREDENTIALS_FILE": "broken"}, "broken: line 2 "),
        ("obs://b", {}, "set OBS_REGION"),
        ("az://b", {"AZURE_STORAGE_CONNECTION_STRING": "hunter2"}, "neither AccountName"),
        ("gs://b", {"GOOGLE_SERVICE_ACCOUNT_KEY": "hunter2"}, "not a Google key"),
        ("gs://b", {"GOOGLE_SERVICE_ACCOUNT_KEY": '{"type": "external_account"}'}, "not supported"),
        ("gs://b", {"GOOGLE_APPLICATION_CREDENTIALS": '{"private_key": "hunter2"}'}, "holds a key"),
        ("gs://b", {"GOOGLE_APPLICATION_CREDENTIALS": "hunter2"}, "CREDENTIALS names no file"),
    ],
)
def test_bad_settings_are_explained_without_their_secrets(
    environ, tmp_path, monkeypatch, url, variables, cause
):
    monkeypatch.chdir(write_tree(tmp_path, {"broken": "[default]\nhunter2\n"}))
    with pytest.raises(PresmokeError, match=cause) as raised:
        options(url, environ | variables)
    assert "hunter2" not in str(raised.value)


def test_an_error_that_we_do_not_know_is_struck_of_secrets_and_queries():
    error = ValueError(f"bad {SECRET} or s3cr3t%2F%2Bvalue at http://h/p?sig=1 now\n\n{SECRET}")
    assert explain(error, [SECRET, ""]) == "bad *** or *** at http://h/p now"
