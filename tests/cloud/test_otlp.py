import signal
import ssl
import subprocess

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from presmoke.cloud.otlp import client
from presmoke.cloud.otlp.config import read_config
from presmoke.cloud.otlp.export import export_run
from presmoke.record.fold import load_run
from presmoke.report.prometheus import run_gauges
from presmoke.util.errors import PresmokeError
from tests.cloud.helpers import DMI, write_tree
from tests.cloud.servers import CUT, CUT_BODY, DRIP, HANG, PROTOBUF, Reply, attributes
from tests.support.project import Project, wait_until

OK, ERROR = 1, 2
TOKEN = "t0ken-of-the-test"
HEADERS = {"OTEL_EXPORTER_OTLP_HEADERS": f"Authorization=Bearer%20{TOKEN}, x-team = npu=1,"}


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    base = tmp_path_factory.mktemp("otlp")
    project = Project(base / "project", base / "host")
    project.case("add")
    return load_run(project.run().directory)


@pytest.fixture
def export(record, monkeypatch):
    monkeypatch.setattr(client, "_PAUSES_S", (0, 0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def send(url, **variables):
        config = read_config(url, {**HEADERS, "OTEL_EXPORTER_OTLP_TIMEOUT": "60000", **variables})
        export_run(record, run_gauges(record), config)

    return send


def test_the_receiver_gets_the_run_as_one_trace_and_its_figures(gate, receiver, tmp_path):
    write_tree(tmp_path / "dmi", DMI["aws"])
    gate.case("ops/add", build="true", tags=["vector"])
    gate.case("slow\x1b", run='[ "$PRESMOKE_ATTEMPT" != 1 ] || sleep 60', timeout=2)
    gate.case("bad", verify="exit 3")
    gate.case("off", skip="later")
    commit = gate.commit()
    variables = {"AWS_INSTANCE_ID": "i-7", "AWS_INSTANCE_TYPE": "c7.big", "AWS_REGION": "eu-west-1"}
    run = gate.run(otlp_endpoint=receiver.url, env=variables | HEADERS).assert_all_agree(1)

    assert f"sent spans and metrics to 127.0.0.1:{receiver.server_port}" in run.stdout
    for request in receiver.requests:
        assert request.headers["Authorization"] == f"Bearer {TOKEN}"
        assert request.headers["x-team"] == "npu=1"
    expected = {
        "service.name": "presmoke",
        "cloud.provider": "aws",
        "cloud.platform": "aws_ec2",
        "cloud.region": "eu-west-1",
        "host.id": "i-7",
        "host.type": "c7.big",
        "host.name": run.report.environment.hostname,
        "presmoke.virtual": True,
    }
    assert all(expected.items() <= resource.items() for resource in receiver.resources)
    assert "cloud.availability_zone" not in receiver.resources[0]

    def children(span):
        return [child for child in receiver.spans if child.parent_span_id == span.span_id]

    (root,) = (span for span in receiver.spans if not span.parent_span_id)
    assert {span.trace_id for span in receiver.spans} == {root.trace_id}
    assert (root.status.code, attributes(root)["vcs.ref.head.revision"]) == (ERROR, commit)
    for span in receiver.spans:
        for child in children(span):
            assert span.start_time_unix_nano <= child.start_time_unix_nano
            assert child.start_time_unix_nano <= child.end_time_unix_nano <= span.end_time_unix_nano
    cases = {span.name: span for span in children(root)}
    codes = {name: span.status.code for name, span in cases.items()}
    assert codes == {"ops/add": OK, r"slow\x1b": OK, "bad": ERROR, "off": 0}
    assert attributes(cases["ops/add"])["presmoke.tags"] == ["vector"]
    first, second = children(cases[r"slow\x1b"])
    assert (first.status.message, second.status.code) == ("timeout", OK)
    assert attributes(second)["presmoke.cards"] == run["slow\x1b"].attempts[1].cards
    verify = children(children(cases["bad"])[0])[-1]
    assert (verify.name, attributes(verify)["process.exit.code"]) == ("verify", 3)

    assert dict(receiver.values("presmoke.run.cases", "status")) == vars(run.report.summary)
    assert receiver.values("presmoke.run.passed") == [(None, 0)]


def test_a_failure_is_a_warning_that_leaves_the_verdict_alone(gate, receiver):
    receiver.fault = lambda request: Reply(401, f"bad token {TOKEN}")
    gate.case("add")
    run = gate.run(otlp_endpoint=f"{receiver.url}/{TOKEN}", env=HEADERS).assert_all_agree(0)
    assert "warning: the OTLP export failed, which does not change the verdict" in run.stderr
    assert "metrics and spans: it answered 401 Unauthorized" in run.stderr
    assert TOKEN not in run.stdout + run.stderr


def test_a_signal_ends_the_wait_for_a_receiver_and_keeps_the_verdict(gate, receiver):
    receiver.fault = lambda request: HANG
    gate.case("add")
    run = gate.start(otlp_endpoint=receiver.url, env={"OTEL_EXPORTER_OTLP_TIMEOUT": "600000"})
    wait_until(lambda: receiver.requests)
    run.process.send_signal(signal.SIGTERM)
    assert "interrupted by SIGTERM" in run.wait().assert_all_agree(0).stderr


def test_a_dry_run_sends_nothing(gate, receiver):
    gate.case("add")
    gate.run(otlp_endpoint=receiver.url, dry_run=True).assert_all_agree(0)
    assert not receiver.requests


def test_a_bad_endpoint_is_refused_before_anything_runs(gate, receiver):
    gate.case("add", run="touch ran")
    run = gate.run(otlp_endpoint=receiver.url.replace("//", f"//ci:{TOKEN}@"))
    assert run.code == 2 and "OTEL_EXPORTER_OTLP_HEADERS" in run.stderr and TOKEN not in run.stderr
    assert not (gate.root / "cases/add/ran").exists() and not run.directory.exists()


@pytest.mark.parametrize(
    ("url", "variables", "message"),
    [
        *(
            (url, {}, "http:// or https://")
            for url in (
                "host:4318",
                "grpc://host",
                "http://",
                "http://h:x",
                "http://[",
                "http://a..b",
            )
        ),
        (f"http://host/a {TOKEN}", {}, "http:// or https://"),
        (f"https://host/?key={TOKEN}", {}, "only a host and a path"),
        ("http://host", {"OTEL_EXPORTER_OTLP_HEADERS": f"a=1,{TOKEN}"}, "item 2"),
        ("http://host", {"OTEL_EXPORTER_OTLP_HEADERS": f"Key: {TOKEN}=="}, "HTTP header cannot"),
        ("http://host", {"OTEL_EXPORTER_OTLP_HEADERS": f"a={TOKEN}%0Ab"}, "HTTP header cannot"),
        ("http://host", {"OTEL_EXPORTER_OTLP_TIMEOUT": "10s"}, "milliseconds"),
    ],
)
def test_bad_settings_are_named_and_never_quoted(url, variables, message):
    with pytest.raises(PresmokeError, match=message) as caught:
        read_config(url, variables)
    assert TOKEN not in str(caught.value)


@pytest.mark.parametrize(
    "fault", [Reply(503), Reply(429, b"", {"Retry-After": "0"}), CUT, CUT_BODY]
)
def test_passing_trouble_is_tried_again(export, receiver, fault):
    receiver.fault = lambda request: fault if len(receiver.requests) < 3 else None
    export(receiver.url)
    assert receiver.spans and receiver.values("presmoke.run.passed") == [(None, 1)]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (Reply(400), "400 Bad Request"),
        (Reply(302, b"", {"Location": "/elsewhere"}), "302 Found"),
        (Reply(503, b"", {"Retry-After": "3600"}), "503"),
        (Reply(200, "<p>Sign in", {"Content-Type": "text/html"}), "a web page"),
        (Reply(200, b"\xff\xff", PROTOBUF), "not OTLP"),
    ],
)
def test_lasting_trouble_is_not_tried_again(export, receiver, fault, cause):
    receiver.fault = lambda request: fault
    with pytest.raises(PresmokeError, match=cause):
        export(receiver.url)
    assert [request.path for request in receiver.requests] == ["/v1/metrics", "/v1/traces"]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(Reply(503), "it answered 503 Service Unavailable"), (CUT, "the connection was cut")],
)
def test_passing_trouble_that_lasts_is_named_after_three_retries(export, receiver, fault, cause):
    receiver.fault = lambda request: fault
    with pytest.raises(PresmokeError, match=f"^metrics and spans: {cause}$"):
        export(f"{receiver.url}/{TOKEN}")
    assert len(receiver.requests) == 2 * 4


@pytest.mark.parametrize("fault", [HANG, DRIP])
def test_a_receiver_that_never_finishes_is_given_up(export, receiver, fault):
    receiver.fault = lambda request: fault
    with pytest.raises(PresmokeError, match=r"not done in 0\.3 s"):
        export(receiver.url, OTEL_EXPORTER_OTLP_TIMEOUT="300")


def test_a_receiver_that_is_down_is_named_so(export, dead_url):
    with pytest.raises(PresmokeError, match="the connection was refused"):
        export(dead_url)


def test_spans_arrive_where_metrics_are_not_taken_and_rejects_are_counted(export, receiver):
    receiver.fault = lambda request: Reply(404) if "metrics" in request.path else None
    with pytest.raises(PresmokeError, match=r"^metrics: it answered 404"):
        export(receiver.url)
    assert receiver.spans

    answer = ExportTraceServiceResponse(partial_success={"rejected_spans": 2})
    partial = Reply(200, answer.SerializeToString(), PROTOBUF)
    receiver.fault = lambda request: partial if "traces" in request.path else None
    with pytest.raises(PresmokeError, match=r"^spans: it rejected 2"):
        export(receiver.url)


def test_the_usual_variables_apply_and_a_long_trace_goes_in_parts(export, receiver, monkeypatch):
    monkeypatch.setattr("presmoke.cloud.otlp.export.SPANS_PER_REQUEST", 3)
    export(
        f"{receiver.url}/otlp/v1/traces",
        OTEL_SERVICE_NAME="kernels",
        OTEL_RESOURCE_ATTRIBUTES="team=npu%20core,cloud.region=lab",
        OTEL_EXPORTER_OTLP_TRACES_HEADERS="x-team=traces",
    )
    assert [(request.path, request.headers["x-team"]) for request in receiver.requests] == [
        ("/otlp/v1/metrics", "npu=1"),
        *[("/otlp/v1/traces", "traces")] * 2,
    ]
    given = {"service.name": "kernels", "team": "npu core", "cloud.region": "lab"}
    assert given.items() <= receiver.resources[0].items()


@pytest.mark.needs("openssl")
def test_https_needs_a_certificate_that_is_trusted(export, tls_receiver):
    receiver, certificate = tls_receiver
    with pytest.raises(PresmokeError, match="certificate is not trusted"):
        export(receiver.url)
    assert not receiver.requests
    export(receiver.url, OTEL_EXPORTER_OTLP_CERTIFICATE=str(certificate))
    assert receiver.spans


@pytest.fixture
def tls_receiver(receiver, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    receiver.socket = context.wrap_socket(receiver.socket, server_side=True)
    receiver.url = receiver.url.replace("http:", "https:")
    return receiver, certificate
