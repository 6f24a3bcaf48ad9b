"""The values of secret variables reach no log and no report."""

import sys
from xml.etree import ElementTree

import pytest

from presmoke.keeper.secrets import Masker, mask, mask_file, mask_text, secrets_in

TOKEN = "Zq7-Lm4xT9vB2nK8wR5c"
KEY = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkq\nhkiG9w0BAQEFAASC\n-----END PRIVATE KEY-----"


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("CI_JOB_TOKEN", TOKEN, TOKEN),
        ("PGPASSWORD", "hunter2", "hunter2"),
        ("db_password", "48151623", "48151623"),
        ("AWS_SECRET_ACCESS_KEY", "/JalrXUtnFEMI/K7MDENG+bPxRfiCY", "JalrXUtnFEMI"),
        ("DEPLOY", KEY, "hkiG9w0BAQEFAASC"),
        ("PIP_INDEX_URL", f"https://ci:{TOKEN}@mirror.invalid/simple", TOKEN),
        ("https_proxy", "http://me:p%40ss@proxy.invalid", "p%40ss"),
        ("UPLOAD", f"https://blob.invalid/runs?sv=2020&sig={TOKEN}", TOKEN),
        ("OTEL_EXPORTER_OTLP_HEADERS", f"Authorization=Bearer {TOKEN}", TOKEN),
        ("EXTRA_FLAGS", f"-v --api-key={TOKEN}", TOKEN),
    ],
)
def test_a_secret_is_known_by_its_name_or_its_value(name, value, secret):
    assert secret not in mask_text(f"+ use {value} now", secrets_in({name: value}))


def test_ordinary_values_stay_readable():
    environ = {
        "MAX_TOKENS": "4096",
        "MAX_BATCHED_TOKENS": "1048576",
        "TOKENIZERS_PARALLELISM": "false",
        "TOKENIZER": "bert-base-uncased",
        "EOS_TOKEN": "<|endoftext|>",
        "SSH_AUTH_SOCK": "/tmp/ssh-Ab12/agent.7",
        "GOOGLE_APPLICATION_CREDENTIALS": "/secrets/account.json",
        "TOKEN_FILE": "secrets/token.txt",
        "GIT_AUTHOR_NAME": "Somebody",
        "AUTH": "disabled",
        "REMOTE": "ssh://git@example.invalid/repo",
        "PWD": "/home/Me",
    }
    assert not secrets_in(environ)


def test_a_stream_is_masked_alike_wherever_it_is_split():
    secrets = [b"abcdefa", b"abcdefa-longer", b"fa-overlap"]
    data = b"1 abcdefa 2 abcdefa-longer 3 abcdefa-overlap 4 abcde"
    assert mask(data, secrets) == b"1 *** 2 *** 3 *** 4 abcde"
    for size in range(1, len(data)):
        masker = Masker(secrets)
        pieces = [masker.feed(data[at : at + size]) for at in range(0, len(data), size)]
        assert b"".join(pieces) + masker.feed(b"", is_last=True) == mask(data, secrets)


def test_a_file_is_rewritten_only_if_it_holds_a_secret(tmp_path):
    password = "a<b>&\"c'd-9"
    case = ElementTree.Element("failure", message=password)
    case.text = f"got {password}"
    (tmp_path / "junit.xml").write_bytes(ElementTree.tostring(case))
    (tmp_path / "clean").write_text("nothing")
    inode = (tmp_path / "clean").stat().st_ino
    for name in ("junit.xml", "clean", "missing"):
        mask_file(tmp_path / name, secrets_in({"PASSWORD": password}))
    assert (tmp_path / "junit.xml").read_text() == '<failure message="***">got ***</failure>'
    assert (tmp_path / "clean").stat().st_ino == inode


def test_no_file_of_a_run_holds_what_a_stage_printed_of_a_secret(project):
    project.case("trace", run='set -x; : "$CI_JOB_TOKEN" "$PASSWORD" $MAX_TOKENS "$SSH_KEY"; false')
    project.case("split", run='printf ${CI_JOB_TOKEN:0:9}; sleep 0.1; echo "${CI_JOB_TOKEN:9}"')
    project.case("skips", run='printf "SKIP: %0488d%s\\n" 0 $CI_JOB_TOKEN; exit 77')
    project.case("floods", run="yes $CI_JOB_TOKEN | head -n 200000; false")
    project.case("expects", run="echo got $CI_JOB_TOKEN", expect=["got Zq7.{17}$"])
    sleeps = f"{sys.executable} -c 'import time; time.sleep(60)'"
    project.case("hangs", run=f"{sleeps} ${{REMOTE#*:}}", timeout=1)
    env = {
        "CI_JOB_TOKEN": TOKEN,
        "PASSWORD": "it's-Wy3pD6sJ",
        "SSH_KEY": KEY,
        "MAX_TOKENS": "4096",
        "REMOTE": "https://ci:Hn5uE1aG7o@example.invalid",
    }
    run = project.run(env=env, log_limit_mb=1, retries=0).assert_all_agree(1)
    assert (run["expects"].status, run["skips"].status) == ("PASS", "SKIP")
    files = [path for path in run.directory.rglob("*") if path.is_file()]
    text = run.stdout + run.stderr + "".join(path.read_text(errors="replace") for path in files)
    for part in (TOKEN[:8], TOKEN[-8:], "Wy3pD6sJ", "MIIEvQIB", "Hn5uE1aG7o"):
        assert part not in text
    assert "+ : *** '***' 4096" in text
