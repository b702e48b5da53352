"""A gRPC server that tells throttle how long its calls take.

It is for a server that ends TLS itself, where the kernel cannot see calls. The server reports its
latency instead, and throttle steers the rate of new connections by it:

    throttle run --config throttle.toml &
    python3 server.py
"""

import argparse
import json
import socket
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Callable, ParamSpec, TypeVar

import grpc

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class ReportingExecutor(ThreadPoolExecutor):
    """Times each call from when it is queued: the wait for a worker is what shows an overload."""

    def __init__(self, workers: int, service: str, report_socket: str) -> None:
        super().__init__(workers)
        self.service = service
        self.report_socket = report_socket
        self.sender = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)

    def submit(
        self, work: Callable[Parameters, Result], /, *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> Future[Result]:
        queued = time.monotonic()
        call = super().submit(work, *args, **kwargs)
        call.add_done_callback(lambda _: self.report(time.monotonic() - queued))
        return call

    def report(self, seconds: float) -> None:
        report = {"service": self.service, "latency_ms": seconds * 1000}
        try:
            self.sender.sendto(json.dumps(report).encode(), self.report_socket)
        except OSError:
            pass  # The server must keep working while throttle is stopped or behind.


def greet(name: bytes, _context: object) -> bytes:
    time.sleep(0.04)  # Stands for real work.
    return b"Hello, " + name


def main() -> None:
    parser = argparse.ArgumentParser(description="A gRPC server that reports its latency.")
    parser.add_argument("--report-socket", default="/run/throttle/report.sock")
    options = parser.parse_args()

    server = grpc.server(ReportingExecutor(4, "greeter", options.report_socket))
    methods = {"Greet": grpc.unary_unary_rpc_method_handler(greet)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Greeter", methods)])
    server.add_insecure_port("[::]:50051")
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    main()
