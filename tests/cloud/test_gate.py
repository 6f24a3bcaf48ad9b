"""What the cloud options add to a run of the real gate."""

import json

from tests.cloud.helpers import AWS_KEYS, DMI, SECRET, read_tree, write_tree
from tests.cloud.servers import Reply
from tests.support.npu_smi import info_table, install_npu_smi

EXTRAS = {"obstore", "opentelemetry", "google", "distributed", "asyncssh", "cryptography"}
# Python runs a module of this name at start-up.
SPY = """
import atexit, json, os, socket, sys
seen = []
def watch(event, arguments):
    sends = event in ("socket.connect", "socket.sendto", "socket.sendmsg")
    looks_up = event.startswith(("socket.getaddr", "socket.gethostby"))
    if looks_up or (sends and arguments[0].family != socket.AF_UNIX):
        seen.append(event)
sys.addaudithook(watch)
@atexit.register
def tell():
    with open(os.environ["NOTES"] + "/spy", "w") as file:
        json.dump([seen, [name.partition(".")[0] for name in sys.modules]], file)
"""


def until_a_sample_has(text):
    line, journal = f'^{{"event":"sampled".*{text}', '"$PRESMOKE_STATE_DIR/../events.jsonl"'
    return f"until grep -q '{line}' {journal}; do sleep 0.05; done"


def test_a_plain_run_says_where_it_ran_with_no_network_and_no_extra(
    gate, metadata, receiver, tmp_path
):
    write_tree(tmp_path / "dmi", DMI["huawei"])
    gate.env["PYTHONPATH"] = write_tree(tmp_path / "spy", {"sitecustomize.py": SPY})
    gate.case("add")
    run = gate.run(env={"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url}).assert_all_agree(0)
    connections, modules = json.loads(gate.noted("spy")[0])
    assert not connections and not EXTRAS & set(modules)
    assert not metadata.requests and not receiver.requests

    environment = json.loads(run.read("report.json"))["environment"]
    assert environment == json.loads(gate.command("cloud", "--json").stdout)
    assert environment == run.events("run_started")[0]["environment"]
    assert environment["provider"] == gate.run(dry_run=True).report.environment.provider == "huawei"

    gate.run(otlp_endpoint=receiver.url)
    connections, modules = json.loads(gate.noted("spy")[0])
    assert connections and "opentelemetry" in modules


def test_a_metadata_service_that_fails_is_a_warning(gate, metadata, tmp_path):
    write_tree(tmp_path / "dmi", DMI["gcp"])
    metadata.fault = lambda request: Reply(503)
    gate.case("add")
    run = gate.run(cloud_metadata=True).assert_all_agree(0)
    assert metadata.requests and run.report.environment.metadata_error in run.stderr


def test_a_red_run_is_uploaded_without_a_credential_and_reported_from_its_url(
    gate, bucket, receiver
):
    secrets = {"OTEL_EXPORTER_OTLP_HEADERS": f"key={SECRET}", "AZUREML_RUN_TOKEN": SECRET}
    gate.env.update(AWS_KEYS, **secrets, AZUREML_RUN_ID="job-1", AWS_ENDPOINT_URL=bucket.url)
    gate.case("add", build='touch "$BUILD_DIR/program"', run="echo boom; exit 1")
    commit = gate.commit()
    run = gate.run(upload="s3://runs/ci", otlp_endpoint=receiver.url).assert_all_agree(1)

    url = f"s3://runs/ci/{run.directory.name}"
    stored = {key.split("/", 4)[4]: data for key, data in bucket.objects.items()}
    manifest = json.loads(stored.pop("upload-manifest.json"))
    assert f"uploaded to {url}" in run.stdout
    assert manifest["complete"] and manifest["tags"]["commit"] == commit
    files = read_tree(run.directory)
    assert stored == {name: data for name, data in files.items() if not name.startswith(".build")}
    sent = [item.SerializeToString() for item in receiver.spans + receiver.metrics]
    told = (run.stdout + run.stderr + str(receiver.resources)).encode()
    for data in (*files.values(), *read_tree(gate.root / ".presmoke").values(), *sent, told):
        assert SECRET.encode() not in data and AWS_KEYS["AWS_ACCESS_KEY_ID"].encode() not in data

    report = gate.command("report", url)
    assert report.code == 1 and "boom" in report.stdout + report.stderr
    fetched = gate.root / "presmoke_reports" / run.directory.name
    assert (fetched / "junit.xml").read_text().count("<failure") == 1


def test_a_failed_upload_is_a_warning_and_the_export_still_goes(gate, bucket, receiver):
    bucket.fault = lambda request: Reply(403, f"<Code>AccessDenied</Code>{request.headers}{SECRET}")
    gate.case("add")
    variables = AWS_KEYS | {"AWS_ENDPOINT_URL": bucket.url, "PRESMOKE_UPLOAD": "s3://runs/ci"}
    run = gate.run(env=variables, otlp_endpoint=receiver.url).assert_all_agree(0)
    assert "the upload failed, which does not change the verdict" in run.stderr
    assert "403 Forbidden (AccessDenied)" in run.stderr and SECRET not in run.stderr
    assert receiver.spans


def test_a_bad_upload_url_is_refused_before_anything_runs(gate):
    gate.case("add")
    run = gate.run(upload="runs/ci")
    assert run.code == 2 and "s3://" in run.stderr and not run.directory.exists()


def test_samples_follow_each_card_by_its_logic_id_through_the_run(gate, receiver):
    install_npu_smi(gate, [1, 4])
    (gate.notes / "busy").write_text(info_table([1, 4], memory={4: 40000}))
    before, after = (until_a_sample_has(f'_mb":{mb},') for mb in (3000, 40000))
    gate.case("add", run=f'{before}\nmv "$NOTES/busy" "$NOTES/npu-smi.info"\n{after}')
    run = gate.run(cards="auto", sample_interval=0.1, otlp_endpoint=receiver.url)

    first, *_, last = run.assert_all_agree(0).events("sampled")
    idle = {"utilisation": 37, "memory_used_mb": 3000, "power_w": 93.5}
    assert first["cards"] == [{**idle, "id": 0}, {**idle, "id": 1}]
    assert [card["memory_used_mb"] for card in last["cards"]] == [3000, 40000]
    assert last["load"] >= 0 and 0 <= last["cpu_percent"] <= 100
    assert receiver.values("presmoke.card.memory.usage", "card")[-1] == ("1", 40000 * 2**20)
    assert len(receiver.values("presmoke.host.load")) == len(run.events("sampled"))


def test_when_npu_smi_hangs_the_host_is_still_sampled_and_no_figure_is_made_up(gate):
    install_npu_smi(gate, [0])
    hanging = gate.program("hanging", 'echo >> "$NOTES/hangs"; exec sleep 60')
    wait = until_a_sample_has(r'"cards":\[\]')
    gate.case("add", run=f"mv {hanging} {gate.bin}/npu-smi\n{wait}\nsleep 0.3")
    run = gate.run(cards="auto", sample_interval=0.1, npu_smi_timeout=3).assert_all_agree(0)
    assert run.stderr.count("npu-smi gave no answer") == 1 and len(gate.noted("hangs")) == 1


def test_a_long_interval_does_not_hold_the_run_and_no_interval_means_no_sample(gate):
    gate.case("add", run=until_a_sample_has("load"))
    (sample,) = gate.run(sample_interval=3600).assert_all_agree(0).events("sampled")
    assert sample["cards"] == []
    gate.case("add", run="sleep 0.2")
    assert not gate.run().events("sampled")
