import json

import pytest

from presmoke.cloud.detect import describe_environment
from tests.cloud.helpers import DMI, presmoke, write_tree
from tests.cloud.servers import CUT, CUT_BODY, DRIP, HANG, MetadataService, Reply

GCP = "/computeMetadata/v1/instance"
FIELDS = {
    "aws": {
        "/latest/dynamic/instance-identity/document": """{"instanceId": "1", "region": "r-1",
            "instanceType": "big", "availabilityZone": "r-1-a", "accountId": "42"}""",
        "/latest/meta-data/instance-life-cycle": "spot",
    },
    "azure": {
        "/metadata/instance?api-version=2021-08-01": """{"compute": {"vmId": "1", "vmSize": "big",
            "location": "r-1", "zone": "r-1-a", "priority": "Spot"}}"""
    },
    "gcp": {
        f"{GCP}/id": "1",
        f"{GCP}/machine-type": "projects/42/machineTypes/big",
        f"{GCP}/zone": "projects/42/zones/r-1-a",
        f"{GCP}/scheduling/preemptible": "TRUE",
    },
    "huawei": {
        "/openstack/latest/meta_data.json": """{"uuid": "1", "region_id": "r-1",
            "availability_zone": "r-1-a", "meta": {"charging_mode": "2"}}""",
        "/latest/meta-data/instance-type": "big\n",
    },
    "alibaba": {
        "/latest/meta-data/instance-id": "1",
        "/latest/meta-data/instance/instance-type": "big",
        "/latest/meta-data/region-id": "r-1",
        "/latest/meta-data/zone-id": "r-1-a",
    },
}


@pytest.fixture
def on(tmp_path, metadata):
    def on(provider):
        write_tree(tmp_path / "dmi", DMI[provider])
        metadata.act_as(provider, FIELDS.get(provider, {}))

    return on


def ask(environ):
    return describe_environment(environ, ask_metadata=True)


@pytest.mark.parametrize("provider", FIELDS)
def test_each_provider_is_asked_in_its_own_way_for_named_fields_only(
    on, environ, metadata, provider
):
    on(provider)
    here = ask(environ)
    assert (here.instance_id, here.instance_type) == ("1", "big")
    assert (here.region, here.zone, here.metadata_error) == ("r-1", "r-1-a", None)
    assert here.spot is (None if provider == "alibaba" else True)
    assert {each.target for each in metadata.requests if each.method == "GET"} == {
        *FIELDS[provider]
    }


@pytest.mark.parametrize("provider", ["oracle", "ibm", "on-premise", "unknown"])
def test_no_service_is_asked_elsewhere(on, environ, metadata, provider):
    on(provider)
    assert ask(environ).provider == provider
    assert metadata.requests == []


@pytest.mark.parametrize(("life_cycle", "spot"), [("on-demand", False), (None, None)])
def test_spot_is_false_only_when_the_service_says_so(on, environ, metadata, life_cycle, spot):
    on("aws")
    metadata.fields["/latest/meta-data/instance-life-cycle"] = life_cycle
    here = ask(environ)
    assert (here.spot, here.metadata_error) == (spot, None)


def test_a_service_without_sessions_is_asked_without_one(on, environ, metadata):
    on("huawei")
    metadata.session, metadata.required = None, {}
    assert ask(environ).instance_type == "big"


def test_an_ecs_task_is_named_even_where_the_instance_service_is_silent(environ, metadata):
    arn = "arn:aws:ecs:eu-west-1:42:task/ci/9f"
    metadata.fields["/v4/id/task"] = json.dumps({"Cluster": "ci", "TaskARN": arn})
    metadata.fault = lambda request: request.path.startswith("/latest") and HANG
    here = ask(environ | {"ECS_CONTAINER_METADATA_URI_V4": f"{metadata.url}/v4/id"})
    assert (here.cluster, here.job, here.region) == ("ci", arn, "eu-west-1")
    assert here.metadata_error == "the aws metadata service: no answer in time"


def test_what_came_before_an_endless_answer_is_kept(on, environ, metadata):
    on("gcp")
    metadata.fault = lambda request: request.path.endswith("/zone") and DRIP
    here = ask(environ)
    assert (here.instance_type, here.zone) == ("big", None)
    assert "no answer in time" in here.metadata_error


@pytest.mark.parametrize("provider", FIELDS)
@pytest.mark.parametrize(
    "fault",
    [CUT, CUT_BODY, Reply(503), Reply(200, "<html>log in</html>"), Reply(200, b'{"uuid": "\xff"}')],
)
def test_a_broken_service_leaves_values_unknown_and_says_so(on, environ, metadata, provider, fault):
    on(provider)
    metadata.fault = lambda request: fault
    here = ask(environ)
    assert (here.provider, here.instance_id, here.instance_type) == (provider, None, None)
    assert here.metadata_error.startswith(f"the {provider} metadata service: ")


@pytest.mark.parametrize("address", ["http://", "http://127.0.0.1:port", "http://[", "file:///x"])
def test_a_malformed_address_is_reported_and_not_raised(on, environ, address):
    on("azure")
    assert "address" in ask(environ | {"PRESMOKE_METADATA_URL": address}).metadata_error


def test_the_command_asks_only_when_told_and_goes_through_no_proxy_or_redirect(
    on, environ, metadata
):
    on("gcp")
    assert presmoke(environ, "cloud").returncode == 0
    assert metadata.requests == []
    with MetadataService() as other:
        moved = Reply(302, b"", {"Location": other.url})
        metadata.fault = lambda request: request.path.endswith("/zone") and moved
        proxied = environ | {"http_proxy": other.url, "HTTP_PROXY": other.url, "NO_PROXY": ""}
        result = presmoke(proxied, "cloud", "--json", "--cloud-metadata")
    assert json.loads(result.stdout)["instance_type"] == "big"
    assert "status 302" in result.stderr
    assert other.requests == []
