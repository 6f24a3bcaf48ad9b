import json
import os
import subprocess
import sys

from tests.support.samples import CHECKOUT

SECRET = "s3cr3t/+value"
AWS_KEYS = {"AWS_ACCESS_KEY_ID": "AKIDOFTHETEST", "AWS_SECRET_ACCESS_KEY": SECRET}

DMI = {
    "aws": {"sys_vendor": "Amazon EC2"},
    "azure": {
        "sys_vendor": "Microsoft Corporation",
        "chassis_asset_tag": "7783-7084-3265-9085-8269-3286-77",
    },
    "gcp": {"sys_vendor": "Google", "product_name": "Google Compute Engine"},
    "huawei": {"sys_vendor": "OpenStack Foundation", "chassis_asset_tag": "HUAWEICLOUD"},
    "alibaba": {"sys_vendor": "Alibaba Cloud", "product_name": "Alibaba Cloud ECS"},
    "oracle": {"sys_vendor": "QEMU", "chassis_asset_tag": "OracleCloud.com"},
    "ibm": {"chassis_vendor": "IBM:Cloud Compute Server 1.0:bx2-2x8"},
    "on-premise": {"sys_vendor": "Huawei", "product_name": "TaiShan 200 (Model 2280)"},
    "unknown": {"sys_vendor": "QEMU", "product_name": "Standard PC"},
}


def write_tree(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def read_tree(root):
    files = (path for path in root.rglob("*") if path.is_file())
    return {str(path.relative_to(root)): path.read_bytes() for path in files}


def gcs_key(url):
    blank = {"private_key": "", "private_key_id": "", "client_email": ""}
    return json.dumps({"gcs_base_url": url, "disable_oauth": True, **blank})


def start_python(environ, *arguments):
    inherited = {name: os.environ[name] for name in os.environ.keys() & {"PATH", "LD_LIBRARY_PATH"}}
    return subprocess.Popen(
        [sys.executable, *arguments],
        env={**inherited, "PYTHONPATH": str(CHECKOUT), **environ},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def python(environ, *arguments):
    with start_python(environ, *arguments) as process:
        output = process.communicate()
    return subprocess.CompletedProcess(arguments, process.returncode, *output)


def presmoke(environ, *arguments):
    return python(environ, "-m", "presmoke", *arguments)
