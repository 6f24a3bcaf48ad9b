"""Send a run to an OpenTelemetry receiver, as OTLP over HTTP.

`config` needs no extra, so that the gate can refuse a bad setting before anything runs.
"""
