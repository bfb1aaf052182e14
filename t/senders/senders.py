"""Sends with the real SDKs, and reads records back with their own decoders.

usage: senders.py FUNCTION ARGUMENT...   Each function prints JSON.
"""

import json
import os
import subprocess
import sys


def records(brokers, topic):
    """Returns each record's key, value and headers, as librdkafka reads them."""

    def read(offset, *options):
        command = ["kcat", "-C", "-e", "-q", "-b", brokers, "-t", topic, "-o", str(offset)]
        return subprocess.run([*command, *options], check=True, capture_output=True).stdout

    found = []
    for line in read("beginning", "-f", "%o\\n").splitlines():
        key, value, headers = (read(int(line), "-c", "1", "-f", it) for it in ("%k", "%s", "%h"))
        pairs = (header.split(b"=", 1) for header in headers.split(b",") if header)
        found.append((key or None, value, {name.decode(): text for name, text in pairs}))
    return found


def segment(url):
    from segment.analytics import Client

    errors = []
    for gzip in (False, True):
        client = Client("key", host=url, gzip=gzip, on_error=lambda it, _: errors.append(it.status))
        client.track("ann", "Signed up", {"plan": "é \"x\"", "gzip": gzip})
        client.identify(anonymous_id="device-1", traits={"seats": 3})
        client.shutdown()
    return errors


def otlp(url):
    from opentelemetry.exporter.otlp.proto.http import Compression
    from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk._logs import LoggerProvider
    from opentelemetry.sdk._logs.export import SimpleLogRecordProcessor
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor

    os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = url
    logs = LoggerProvider()
    logs.add_log_record_processor(SimpleLogRecordProcessor(OTLPLogExporter()))
    logs.get_logger("test").emit(body="a log line")
    traces = TracerProvider()
    traces.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(compression=Compression.Gzip)))
    traces.get_tracer("test").start_span("a span").end()
    exporter = OTLPMetricExporter(compression=Compression.Deflate)
    metrics = MeterProvider([PeriodicExportingMetricReader(exporter, 3_600_000)])
    metrics.get_meter("test").create_counter("a.counter").add(1)
    for provider in (logs, traces, metrics):
        provider.shutdown()


def read_otlp(brokers, logs, spans, metrics):
    from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
    from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    def read(topic, message):
        return [message.FromString(value) for _, value, _ in records(brokers, topic)]

    logs = read(logs, ExportLogsServiceRequest)
    spans = read(spans, ExportTraceServiceRequest)
    metrics = read(metrics, metrics_service_pb2.ExportMetricsServiceRequest)
    return [
        [it.resource_logs[0].scope_logs[0].log_records[0].body.string_value for it in logs],
        [it.resource_spans[0].scope_spans[0].spans[0].name for it in spans],
        [it.resource_metrics[0].scope_metrics[0].metrics[0].name for it in metrics],
    ]


def cloudevents(url, brokers, topic):
    """Returns the statuses, and for each record its key and whether it is the event that was sent."""
    import requests
    from cloudevents.core.bindings import http, kafka
    from cloudevents.core.v1.event import CloudEvent

    common = {"type": "com.example.order", "source": "/shop", "subject": 'é "100%" sure'}
    typed = {**common, "datacontenttype": "application/json", "partitionkey": "order-7"}
    sent = [
        (CloudEvent({**typed}, {"total": 12}), http.to_binary_event),
        (CloudEvent({**typed}, {"total": 13}), http.to_structured_event),
        (CloudEvent({**common}, None), http.to_binary_event),
    ]
    statuses = []
    for event, encode in sent:
        message = encode(event)
        statuses.append(requests.post(url, data=message.body, headers=message.headers).status_code)

    found = []
    for (event, _), (key, value, headers) in zip(sent, records(brokers, topic), strict=False):
        back = kafka.from_kafka_event(kafka.KafkaMessage(headers, key, value))
        seen, expected = ((it.get_attributes(), it.get_data()) for it in (back, event))
        found.append([key and key.decode(), seen == expected or repr((seen, expected))])
    return [statuses, found]


print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
