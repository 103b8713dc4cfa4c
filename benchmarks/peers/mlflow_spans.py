# mypy: ignore-errors
"""Logs spans of 1 KB with MLflow's client, and prints the seconds until its server had them all.

Arguments: the server's URL, the number of traces, and of spans in each.
"""

import sys
import time

import mlflow

from benchmarks.speed.work import kilobyte


def log_trace(spans: int) -> str:
    with mlflow.start_span("trial") as root:
        for number in range(1, spans + 1):
            with mlflow.start_span("step", "LLM" if number % 2 else "TOOL") as span:
                span.set_outputs(kilobyte(number))
    return root.trace_id


def stored_texts(trace_id: str) -> list[str]:
    trace = mlflow.get_trace(trace_id, silent=True)
    return sorted(span.outputs for span in trace.data.spans if span.name == "step") if trace else []


def main(url: str, traces: int, spans: int) -> None:
    mlflow.set_tracking_uri(url)
    mlflow.set_experiment("events")
    log_trace(10)
    mlflow.flush_trace_async_logging()
    began = time.monotonic()
    trace_ids = [log_trace(spans) for _ in range(traces)]
    # This returns once the server has answered every request, so reading them back is not on the clock.
    mlflow.flush_trace_async_logging()
    seconds = time.monotonic() - began
    texts = sorted(kilobyte(number) for number in range(1, spans + 1))
    for trace_id in trace_ids:
        if (found := stored_texts(trace_id)) != texts:
            sys.exit(f"MLflow has {len(found)} of the {spans} spans of trace {trace_id}.")
    print(seconds)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
