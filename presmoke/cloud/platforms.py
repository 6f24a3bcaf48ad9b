"""Tell which managed platform started this job. Variables are read by name, never by prefix."""

import os
from collections.abc import Mapping
from pathlib import Path

import msgspec

from presmoke.cloud.sources import small_file, variable

_MANAGED_KUBERNETES = {"aws": "eks", "azure": "aks", "gcp": "gke"}


class Platform(msgspec.Struct, frozen=True):
    name: str
    provider: str | None  # the only cloud that offers it
    evidence: str
    job: str | None = None
    cluster: str | None = None
    output_url: str | None = None
    instance_type: str | None = None


class _SageMakerResources(msgspec.Struct, frozen=True):
    current_instance_type: str | None = None


def find_platform(environ: Mapping[str, str], root: Path, dmi_says: str | None) -> Platform | None:
    """The most specific platform: the ML services themselves run on ECS or Kubernetes."""

    def marked_by(*names: str) -> str | None:
        return next((f"{name} is set" for name in names if variable(environ, name)), None)

    resources = root / "opt/ml/input/config/resourceconfig.json"
    evidence = marked_by("TRAINING_JOB_NAME", "SM_CURRENT_HOST", "SM_HOSTS")
    if evidence or os.path.isfile(resources):
        return Platform(
            "sagemaker",
            "aws",
            evidence or f"{resources} exists",
            job=variable(environ, "TRAINING_JOB_NAME"),
            output_url=_as_url(variable(environ, "SM_OUTPUT_DATA_DIR") or "/opt/ml/output/data"),
            instance_type=variable(environ, "SM_CURRENT_INSTANCE_TYPE")
            or _sagemaker_instance_type(resources),
        )
    if evidence := marked_by(
        "AZUREML_RUN_ID", "AZUREML_ARM_WORKSPACE_NAME", "AZUREML_ARM_RESOURCEGROUP"
    ):
        return Platform(
            "azure-ml",
            "azure",
            evidence,
            job=variable(environ, "AZUREML_RUN_ID"),
            cluster=variable(environ, "AZUREML_ARM_WORKSPACE_NAME"),
            output_url=_as_url("outputs"),
        )
    if evidence := marked_by("CLOUD_ML_JOB_ID", "AIP_MODEL_DIR"):
        return Platform(
            "vertex-ai",
            "gcp",
            evidence,
            job=variable(environ, "CLOUD_ML_JOB_ID"),
            output_url=_as_url(variable(environ, "AIP_MODEL_DIR")),
        )
    if evidence := marked_by("MA_VJ_NAME", "MA_TASK_NAME", "MA_JOB_DIR"):
        return Platform("modelarts", "huawei", evidence, job=variable(environ, "MA_VJ_NAME"))
    if evidence := marked_by("ECS_CONTAINER_METADATA_URI_V4"):
        return Platform("ecs", "aws", evidence)
    if evidence := marked_by("KUBERNETES_SERVICE_HOST"):
        name = _MANAGED_KUBERNETES.get(dmi_says or "", "kubernetes")
        return Platform(name, None, evidence, job=variable(environ, "POD_NAME", "HOSTNAME"))
    return None


def _sagemaker_instance_type(path: Path) -> str | None:
    try:
        resources = msgspec.json.decode(small_file(path) or "{}", type=_SageMakerResources)
    except msgspec.DecodeError:
        return None
    return resources.current_instance_type


def _as_url(location: str | None) -> str | None:
    if location is None:
        return None
    if "://" in location:
        return location.partition("?")[0]  # a query would be a signature
    try:
        return f"file://{os.path.abspath(location)}"
    except OSError:  # the working directory is gone
        return None
