"""`export --format otlp`, read by OpenTelemetry's own message classes."""

import base64
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service
from support.models import Reply


def from_json(line):
    """OTLP's JSON differs from protobuf's only in its ids, which are hex."""
    line = re.sub(r'Id":"(\w+)"', lambda found: f'Id":"{base64.b64encode(bytes.fromhex(found[1])).decode()}"', line)
    return json_format.Parse(line, service.ExportTraceServiceRequest())


def spans_in(*requests):
    return {span.name: span for request in requests for span in request.resource_spans[0].scope_spans[0].spans}


def attributes(span):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in span.attributes}


@pytest.fixture
def job(ag, model):
    model.queue(Reply("private answer"))
    text = """active-graph call --name outer -- active-graph llm --model gpt-4o 'private prompt'
        active-graph call --name lint -- sh -c 'echo private fault >&2; exit 3'"""
    ag("exec", "--key", "nightly", "--goal", "private goal", "--", "sh", "-c", text, status=3)
    return ("export", "--run", "last", "--format", "otlp")


@pytest.fixture
def collector(ag):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.got.append((self.path, self.headers, self.rfile.read(int(self.headers["content-length"]))))
            status, content = server.replies.pop(0) if server.replies else (200, b"")
            self.send_response(status)
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            """Requests are recorded instead."""

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.got, server.replies = [], []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        ag.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}/"
        yield server
        server.shutdown()


def test_a_run_is_one_trace_with_text_only_on_request(ag, job):
    out = ag(*job).out
    assert ("private" in out, out == ag(*job).out) == (False, True)
    root, outer, chat, lint = (spans := spans_in(from_json(out))).values()
    assert list(spans) == ["invoke_agent nightly", "execute_tool outer", "chat gpt-4o", "execute_tool lint"]
    assert [span.parent_span_id for span in spans.values()] == [b"", root.span_id, outer.span_id, root.span_id]
    assert ({len(span.trace_id) for span in spans.values()}, len({span.span_id for span in spans.values()})) == (
        {16},
        4,
    )
    assert root.start_time_unix_nano <= chat.start_time_unix_nano < chat.end_time_unix_nano <= outer.end_time_unix_nano
    usage = {"gen_ai.provider.name": "openai", "gen_ai.usage.input_tokens": 11, "gen_ai.usage.output_tokens": 7}
    assert attributes(chat).items() >= usage.items()
    assert (lint.status.code, attributes(lint)["error.type"], chat.status.code) == (
        lint.status.STATUS_CODE_ERROR,
        "exit 3",
        0,
    )
    *_, chat, lint = spans_in(from_json(ag(*job, "--prompts").out)).values()
    asked = [{"role": "user", "parts": [{"type": "text", "content": "private prompt"}]}]
    assert json.loads(attributes(chat)["gen_ai.input.messages"]) == asked
    assert json.loads(attributes(chat)["gen_ai.output.messages"])[0]["parts"][0]["content"] == "private answer"
    assert "private fault" in lint.status.message


def test_spans_are_sent_as_the_variables_say(ag, job, collector):
    collector.replies.append((503, b""))
    sent = ag(*job, env={"OTEL_EXPORTER_OTLP_HEADERS": "authorization=Bearer%20abc", "OTEL_SERVICE_NAME": "shop"}).json
    path, headers, content = collector.got[1]
    assert (sent["spans"], path, headers["authorization"]) == (4, "/v1/traces", "Bearer abc")
    request = service.ExportTraceServiceRequest.FromString(content)
    assert attributes(request.resource_spans[0].resource) == {"service.name": "shop"}
    assert spans_in(request) == spans_in(from_json(ag(*job, "-o", "-").out))
    ag(*job, env={"OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"})
    assert spans_in(from_json(collector.got[2][2].decode())) == spans_in(request)
    assert ag(*job, "-o", "spans.jsonl").json["trace"] == sent["trace"]
    assert len(collector.got) == 3


def test_a_refusal_is_an_error(ag, job, collector):
    partial = service.ExportTraceServiceResponse(partial_success={"rejected_spans": 2, "error_message": "too old"})
    collector.replies += [(401, b""), (200, partial.SerializeToString())]
    assert "HTTP 401" in ag(*job, status=6).message
    assert "2 of the spans: too old" in ag(*job, status=1).message
    assert "http/protobuf" in ag(*job, env={"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, status=2).message
    collector.shutdown()
    collector.server_close()
    assert "cannot send to" in ag(*job, status=4).message
