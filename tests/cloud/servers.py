"""Loopback servers: a metadata service, a bucket with GCS's and S3's XML API, an OTLP receiver."""

import gzip
import threading
from collections import namedtuple
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

Request = namedtuple("Request", "method target path headers body")
Reply = namedtuple("Reply", "status body headers", defaults=(b"", {}))

# Faults to answer with, in place of a Reply.
CUT, CUT_BODY, HANG, DRIP = "cut", "cut body", "hang", "drip"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = unquote(urlsplit(self.path).path)
        request = Request(self.command, self.path, path, self.headers, body)
        self.server.requests.append(request)
        reply = self.server.fault(request) or self.server.answer(request)
        with suppress(ConnectionError):
            if isinstance(reply, Reply):
                self.send(reply)
            else:
                self.misbehave(reply)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def send(self, reply):
        body = reply.body.encode() if isinstance(reply.body, str) else reply.body
        self.send_response(reply.status)
        for name, value in {"Content-Length": len(body), **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def misbehave(self, fault):
        self.close_connection = True
        if fault == HANG:
            self.server.closing.wait()
        elif fault == CUT_BODY:
            self.send(Reply(200, b"half", {"Content-Length": 1000, **STAMPS}))
        elif fault == DRIP:
            self.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
            while not self.server.closing.wait(0.05):
                self.wfile.write(b".")

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """Records requests. Set `fault` to a function that may answer one in the server's place."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.closing = threading.Event()
        self.heal()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def heal(self):
        self.fault = lambda request: None

    def handle_error(self, *_):
        """Clients are killed in mid-request on purpose."""

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


FIXED_HEADERS = {"azure": {"Metadata": "true"}, "gcp": {"Metadata-Flavor": "Google"}}
SESSIONS = {
    "aws": ("/latest/api/token", "x-aws-ec2-metadata-token"),
    "huawei": ("/meta-data/latest/api/token", "x-metadata-token"),
    "alibaba": ("/latest/api/token", "x-aliyun-ecs-metadata-token"),
}


class MetadataService(Server):
    def __init__(self):
        super().__init__()
        self.fields, self.required, self.session = {}, {}, None

    def act_as(self, provider, fields):
        """Serve `fields` only to requests that carry what this provider demands."""
        self.fields = dict(fields)
        if provider in SESSIONS:
            path, header = SESSIONS[provider]
            self.session = path, f"{header}-ttl-seconds"
            self.required = {header: "session-token"}
        else:
            self.required = FIXED_HEADERS.get(provider, {})

    def answer(self, request):
        if request.method == "PUT":
            path, ttl_header = self.session or (None, None)
            is_valid = request.path == path and request.headers.get(ttl_header, "").isdigit()
            return Reply(200, "session-token") if is_valid else Reply(405)
        if any(request.headers.get(name) != value for name, value in self.required.items()):
            return Reply(401)
        field = self.fields.get(request.target)
        return Reply(404) if field is None else Reply(200, field)


STAMPS = {"ETag": '"1"', "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}


class Bucket(Server):
    """Holds `objects` by their request path, such as /runs/ci/report.json."""

    def __init__(self):
        super().__init__()
        self.objects, self.parts = {}, {}

    def answer(self, request):
        query = parse_qs(urlsplit(request.target).query, keep_blank_values=True)
        if "uploads" in query:
            self.parts[request.path] = {}
            return Reply(200, "<Result><UploadId>1</UploadId></Result>")
        if "partNumber" in query:
            self.parts[request.path][int(query["partNumber"][0])] = request.body
            return Reply(200, b"", STAMPS)
        if "uploadId" in query:
            parts = self.parts.pop(request.path)
            if request.method == "POST":
                self.objects[request.path] = b"".join(parts[number] for number in sorted(parts))
            return Reply(200, '<Result><ETag>"1"</ETag></Result>')
        if "list-type" in query:
            return Reply(200, self.listing(request.path, query.get("prefix", [""])[0]))
        if request.method == "PUT":
            self.objects[request.path] = request.body
            return Reply(200, b"", STAMPS)
        if request.path in self.objects:
            return Reply(200, self.objects[request.path], STAMPS)
        return Reply(404, "<Error><Code>NoSuchKey</Code></Error>")

    def listing(self, bucket, prefix):
        below = f"{bucket}/{prefix}"
        names = [path.removeprefix(below) for path in self.objects if path.startswith(below)]
        files = "".join(
            f"<Contents><Key>{escape(prefix + name)}</Key><Size>0</Size>"
            "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
            for name in names
            if "/" not in name
        )
        directories = "".join(
            f"<CommonPrefixes><Prefix>{escape(prefix + name)}/</Prefix></CommonPrefixes>"
            for name in {name.partition("/")[0] for name in names if "/" in name}
        )
        return f"<ListBucketResult>{files}{directories}</ListBucketResult>"


PROTOBUF = {"Content-Type": "application/x-protobuf"}


class Receiver(Server):
    """Decodes OTLP over HTTP into `spans`, `metrics` and the `resources` that they came with."""

    def __init__(self):
        super().__init__()
        self.spans, self.metrics, self.resources = [], [], []

    def answer(self, request):
        if (request.method, request.headers["Content-Type"]) != ("POST", *PROTOBUF.values()):
            return Reply(415)
        is_zipped = request.headers["Content-Encoding"] == "gzip"
        body = gzip.decompress(request.body) if is_zipped else request.body
        if request.path.endswith("/v1/traces"):
            (part,) = ExportTraceServiceRequest.FromString(body).resource_spans
            self.spans += part.scope_spans[0].spans
        elif request.path.endswith("/v1/metrics"):
            (part,) = ExportMetricsServiceRequest.FromString(body).resource_metrics
            self.metrics += part.scope_metrics[0].metrics
        else:
            return Reply(404)
        self.resources.append(attributes(part.resource))
        return Reply(200, b"", PROTOBUF)

    def values(self, name, label=None):
        """The points of a gauge, as pairs of one label and the value."""
        points = (p for m in self.metrics if m.name == name for p in m.gauge.data_points)
        return [(attributes(point).get(label), point.as_double) for point in points]


def attributes(message):
    return {pair.key: plain(pair.value) for pair in message.attributes}


def plain(value):
    if value.HasField("array_value"):
        return [plain(item) for item in value.array_value.values]
    return getattr(value, value.WhichOneof("value"))
