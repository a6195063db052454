"""Put the same requests to `gofa serve` from one client and from many, and compare answers and throughput.

    python benchmarks/serving.py MODEL GRAPH [--kind generated] [--clients 16] [--requests 32] [--json] [-- OPTIONS]

OPTIONS go to `gofa serve`. Kinds: `generated` answers about a node, `labels` of a node, `choices` of yes or no,
which the decoder scores, `retrieved` answers to the page's example questions, and `embed`.
An untimed pass comes first, so that both timed ones find the same texts encoded.
"""

import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from itertools import cycle, islice
from typing import Annotated, Any

import numpy as np
import psutil
import typer

from gofa.cli.output import JsonFlag, print_metrics
from gofa.data.source import open_graph


@contextmanager
def start_server(arguments: list[str]) -> Iterator[tuple[int, psutil.Process]]:
    command = [sys.executable, "-m", "gofa", "serve", *arguments, "--host", "127.0.0.1", "--port", "0"]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stderr:
                print(line, end="", file=sys.stderr)
                if match := re.match(r"Serving on \S+:(\d+)", line):
                    yield int(match[1]), process
                    return
            sys.exit("the server did not start")
        finally:
            if process.poll() is None:
                process.terminate()


def post_request(port: int, body: dict[str, Any]) -> dict[str, Any]:
    connection = HTTPConnection("127.0.0.1", port, timeout=600)
    connection.request("POST", "/embed" if "nodes" in body else "/ask", json.dumps(body))
    response = connection.getresponse()
    reply = json.loads(response.read())
    if response.status != 200:
        sys.exit(reply["error"]["message"])
    return reply


def time_requests(
    port: int, process: psutil.Process, bodies: list[dict[str, Any]], clients: int
) -> tuple[list, float, float]:
    """The replies, the seconds that passed, and the server's CPU seconds."""
    wall, cpu = time.perf_counter(), sum(process.cpu_times()[:2])
    with ThreadPoolExecutor(clients) as threads:
        replies = list(threads.map(lambda body: post_request(port, body), bodies))
    return replies, time.perf_counter() - wall, sum(process.cpu_times()[:2]) - cpu


def compare_replies(alone: list[dict[str, Any]], together: list[dict[str, Any]]) -> dict[str, Any]:
    def get_numbers(replies: list[dict[str, Any]]) -> np.ndarray:
        return np.array([reply.get("vectors") or [*reply["probabilities"].values()] for reply in replies])

    same = sum(one.get("answer") == other.get("answer") for one, other in zip(alone, together, strict=True))
    metrics: dict[str, Any] = {"same answers": f"{same} of {len(alone)}"} if "answer" in alone[0] else {}
    if get_numbers(alone).size:
        metrics["largest difference"] = float(np.abs(get_numbers(alone) - get_numbers(together)).max())
    return metrics


def main(
    model: str,
    graph: str,
    options: Annotated[list[str] | None, typer.Argument()] = None,
    kind: Annotated[list[str] | None, typer.Option(help="One of the kinds above; by default all.")] = None,
    clients: int = 16,
    requests: int = 32,
    max_new_tokens: int = 32,
    as_json: JsonFlag = False,
) -> None:
    loaded_graph = open_graph(graph)
    ids = loaded_graph.node_ids(np.random.default_rng(0).choice(loaded_graph.num_nodes, requests, replace=False))
    kinds = {
        "generated": [{"question": "Summarize it.", "about": node, "max_new_tokens": max_new_tokens} for node in ids],
        "labels": [{"question": "Which category?", "about": node, "choices": loaded_graph.label_names} for node in ids],
        "choices": [{"question": "Is it about learning?", "about": node, "choices": ["yes", "no"]} for node in ids],
        "embed": [{"nodes": node} for node in ids],
    }
    metrics = {}
    with start_server([model, graph, *(options or [])]) as (port, process):
        connection = HTTPConnection("127.0.0.1", port, timeout=600)
        connection.request("GET", "/graph")
        examples = [example["request"] for example in json.load(connection.getresponse())["examples"]]
        kinds["retrieved"] = list(islice(cycle(body for body in examples if "about" not in body), requests))
        for name in filter(kinds.get, kind or kinds):
            bodies = kinds[name]
            time_requests(
                port, process, [body | {"max_new_tokens": 1} if "about" in body else body for body in bodies], clients
            )
            (alone, wall, cpu), (together, shared_wall, shared_cpu) = (
                time_requests(port, process, bodies, count) for count in (1, clients)
            )
            results = {
                "requests a second, 1 client": requests / wall,
                f"requests a second, {clients} clients": requests / shared_wall,
                "requests a CPU second, 1 client": requests / cpu,
                f"requests a CPU second, {clients} clients": requests / shared_cpu,
                **compare_replies(alone, together),
            }
            metrics |= {f"{name}: {key}": value for key, value in results.items()}
    print_metrics(metrics, as_json)


if __name__ == "__main__":
    typer.run(main)
