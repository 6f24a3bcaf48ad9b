import json
import os

import msgspec
import pytest

from presmoke.cloud.detect import describe_environment
from presmoke.model.environment import Environment
from tests.cloud.helpers import DMI, presmoke, python, write_tree


@pytest.fixture
def describe(tmp_path, environ):
    def describe(dmi=(), files=(), **variables):
        write_tree(tmp_path / "dmi", {name: f"{value}\n" for name, value in dict(dmi).items()})
        root = write_tree(tmp_path / "root", dict(files))
        return describe_environment(environ | variables, ask_metadata=False, root=root)

    return describe


def pci(*devices):
    return {
        f"sys/bus/pci/devices/0000:{slot:02x}:00.0/{name}": f"0x{value}\n"
        for slot, device in enumerate(devices)
        for name, value in zip(("vendor", "device", "class"), device.split(), strict=True)
    }


@pytest.mark.parametrize("provider", DMI)
def test_firmware_names_the_provider_and_nothing_else_is_guessed(describe, provider):
    here = describe(DMI[provider])
    assert here.provider == provider
    assert [each[:4] for each in here.evidence] == ([] if provider == "unknown" else ["DMI "])
    assert {here.instance_id, here.instance_type, here.region, here.zone, here.spot} == {None}


@pytest.mark.parametrize(
    ("dmi", "provider"),
    [
        ({"sys_vendor": "Xen", "product_uuid": "EC2E1916-9099-7CAF-FD21-012345ABCDEF"}, "aws"),
        (DMI["huawei"] | {"product_uuid": "ec2e1916-9099"}, "huawei"),
        ({"sys_vendor": "Microsoft Corporation", "product_name": "Virtual Machine"}, "unknown"),
        ({"sys_vendor": "VMware, Inc."}, "unknown"),
        ({"sys_vendor": "Tencent Cloud", "product_name": "CVM"}, "unknown"),
        ({"sys_vendor": "To Be Filled By O.E.M."}, "unknown"),
        ({"sys_vendor": "\ufeff Amazon EC2 \r"}, "aws"),
    ],
)
def test_awkward_firmware_is_read_correctly(describe, dmi, provider):
    assert describe(dmi).provider == provider


@pytest.mark.parametrize("provider", ["on-premise", "huawei"])
def test_firmware_beats_variables(describe, provider):
    here = describe(DMI[provider], AWS_REGION="us-east-1", AWS_INSTANCE_TYPE="m5.large")
    assert (here.provider, here.region, here.instance_type) == (provider, None, None)


@pytest.mark.parametrize(
    ("provider", "hint", "names"),
    [
        ("aws", "AWS_DEFAULT_REGION", "AWS_INSTANCE_ID AWS_INSTANCE_TYPE AWS_REGION"),
        ("azure", "AZURE_TENANT_ID", "AZURE_INSTANCE_ID AZURE_VM_SIZE AZURE_REGION"),
        ("gcp", "GCP_PROJECT", "GCP_INSTANCE_ID GCP_MACHINE_TYPE GCP_REGION"),
    ],
)
def test_variables_decide_where_firmware_does_not(describe, provider, hint, names):
    here = describe(DMI["unknown"], **{hint: "x"}, **dict(zip(names.split(), "abc", strict=True)))
    assert (here.provider, here.instance_id, here.instance_type, here.region) == (provider, *"abc")
    assert f"{hint} is set" in here.evidence


def test_blank_variables_or_those_of_two_clouds_prove_nothing(describe):
    assert describe(AWS_REGION=" ").provider == "unknown"
    assert describe(AWS_REGION="us-east-1", GCP_PROJECT="p").provider == "unknown"


def test_nitro_firmware_gives_the_instance(describe):
    here = describe(DMI["aws"] | {"product_name": "trn1.2xlarge", "board_asset_tag": "i-0abc"})
    assert (here.instance_id, here.instance_type) == ("i-0abc", "trn1.2xlarge")


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"TRAINING_JOB_NAME": "j"}, ("aws", "sagemaker", "j", "file:///opt/ml/output/data")),
        ({"ECS_CONTAINER_METADATA_URI_V4": "set"}, ("aws", "ecs", None, None)),
        ({"AZUREML_RUN_ID": "j"}, ("azure", "azure-ml", "j", f"file://{os.getcwd()}/outputs")),
        (
            {"CLOUD_ML_JOB_ID": "j", "AIP_MODEL_DIR": "gs://b/m"},
            ("gcp", "vertex-ai", "j", "gs://b/m"),
        ),
        ({"MA_VJ_NAME": "j", "AWS_REGION": "r"}, ("huawei", "modelarts", "j", None)),
        ({"HOSTNAME": "pod-1"}, ("unknown", "kubernetes", "pod-1", None)),
    ],
)
def test_the_most_specific_platform_is_named_with_its_job(describe, variables, expected):
    here = describe(KUBERNETES_SERVICE_HOST="set", **variables)
    assert (here.provider, here.platform, here.job, here.output_url) == expected


@pytest.mark.parametrize(
    ("provider", "platform"),
    [("aws", "eks"), ("azure", "aks"), ("gcp", "gke"), ("on-premise", "kubernetes")],
)
def test_kubernetes_is_named_after_the_cloud_under_it(describe, provider, platform):
    assert describe(DMI[provider], KUBERNETES_SERVICE_HOST="set").platform == platform


@pytest.mark.parametrize(
    ("content", "instance_type"),
    [('{"current_instance_type": "ml.m5.large"}', "ml.m5.large"), ("{", None), ("[]", None)],
)
def test_sagemaker_is_known_by_its_resource_file(describe, content, instance_type):
    here = describe(files={"opt/ml/input/config/resourceconfig.json": content})
    assert (here.platform, here.instance_type) == ("sagemaker", instance_type)


def test_accelerators_are_told_from_their_vendors_other_devices(describe):
    others = pci(
        *["19e5 d802 120000"] * 2,
        *("19e5 1711 030000", "19e5 a222 020000"),
        *("10de 20b0 030200", "10de 1af1 068000"),
        *("1d0f 7164 088000", "1d0f ec20 020000"),
    )
    assert describe(files=others).accelerators == (
        *["Ascend 910B"] * 2,
        "NVIDIA 10de:20b0",
        "AWS Neuron 1d0f:7164",
    )


def test_a_container_counts_its_own_devices_and_limits(describe):
    files = pci(*["19e5 d802 120000"] * 8) | {
        **dict.fromkeys(("dev/davinci4", "dev/davinci12", "dev/davinci_manager"), ""),
        "proc/meminfo": "MemTotal:       16777216 kB\nMemFree: 1 kB\n",
        "sys/fs/cgroup/cpu.max": "250000 100000\n",
        "sys/fs/cgroup/memory.max": f"{2**32}\n",
    }
    here = describe(files=files)
    assert here.accelerators == ("Ascend 910B",) * 2
    assert (here.memory_mb, here.memory_limit_mb, here.cpu_limit) == (16384, 4096, 2.5)


def test_an_unlimited_cgroup_has_no_limits(describe):
    files = {
        "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1",
        "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712",
    }
    here = describe(files=files)
    assert (here.cpu_limit, here.memory_limit_mb) == (None, None)


def test_odd_files_and_variables_still_give_something_that_the_journal_can_hold(describe, tmp_path):
    write_tree(tmp_path / "dmi", {"product_name": b"\xff\xfe", "chassis_vendor/is-a-directory": ""})
    os.mkfifo(tmp_path / "dmi/sys_vendor")
    here = describe(files={"proc/meminfo": "MemTotal:"}, MA_VJ_NAME="job\udcff\x1b[0m")
    assert here.job == "job\\udcff"
    assert msgspec.json.decode(msgspec.json.encode(here), type=Environment) == here


def test_by_default_no_network_module_is_loaded_and_no_service_is_asked(environ, metadata):
    code = (
        "import os, sys, presmoke.cloud.upload, presmoke.cloud.detect as d;"
        "print(d.describe_environment(os.environ, ask_metadata=False).provider,"
        "*sys.modules.keys() & {'socket', 'ssl', 'http.client', 'urllib.request', 'obstore'})"
    )
    assert python(environ | {"AWS_REGION": "r"}, "-c", code).stdout == "aws\n"
    assert metadata.requests == []


def test_the_command_shows_the_job_and_its_output_location_but_no_token(environ):
    environ |= {"AZUREML_RUN_ID": "job-7", "AZUREML_RUN_TOKEN": "t0ken"}
    text, as_json = presmoke(environ, "cloud").stdout, presmoke(environ, "cloud", "--json").stdout
    assert "job-7" in text and "--upload file://" in text
    assert (
        json.loads(as_json).items() >= {"provider": "azure", "job": "job-7", "spot": None}.items()
    )
    assert "t0ken" not in text + as_json
