"""A gRPC server and client, in grpcio.

server PORT MILLIS         prints a line for each call that it handles
client TARGET CALLS THREADS   prints the code, the seconds and the message of each call; with 0 calls,
                              it goes on until its input ends
"""

import argparse
import itertools
import json
import os
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc

RETRY_POLICY = {
    # The most that gRPC allows. Threads share the round robin, so a retry may meet the same server.
    "maxAttempts": 5,
    "initialBackoff": "0.01s",
    "maxBackoff": "0.1s",
    "backoffMultiplier": 2,
    "retryableStatusCodes": ["UNAVAILABLE"],
}


def serve(options: argparse.Namespace) -> None:
    def get(request: bytes, _context: object) -> bytes:
        os.write(1, b"handled\n")
        time.sleep(options.millis / 1000)
        return request

    def check(_request: bytes, _context: object) -> bytes:
        return b""

    server = grpc.server(ThreadPoolExecutor(options.workers))
    for service, name, work in [("shop.Orders", "Get", get), ("grpc.health.v1.Health", "Check", check)]:
        methods = {name: grpc.unary_unary_rpc_method_handler(work)}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, methods)])
    server.add_insecure_port(f"0.0.0.0:{options.port}")
    server.start()
    server.wait_for_termination()


def load(options: argparse.Namespace) -> None:
    config: dict[str, object] = {"loadBalancingConfig": [{"round_robin": {}}]}
    if options.retry:
        config["methodConfig"] = [{"name": [{"service": "shop.Orders"}], "retryPolicy": RETRY_POLICY}]
    channel = grpc.insecure_channel(options.target, [("grpc.service_config", json.dumps(config))])
    method, numbers, is_over = channel.unary_unary(options.method), itertools.count(), threading.Event()
    metadata = [tuple(pair.split("=")) for pair in options.metadata]

    def call_again_and_again() -> None:
        time.sleep(random.random() * options.rest_millis / 1000)
        while not is_over.is_set() and next(numbers) < (options.calls or sys.maxsize):
            request, began = os.urandom(options.bytes), time.monotonic()
            try:
                is_whole = method(request, timeout=options.deadline, metadata=metadata) == request
                code, message = (0, "") if is_whole else (-1, "the reply differs")
            except grpc.RpcError as error:
                code, message = error.code().value[0], error.details()
            os.write(1, f"{code} {time.monotonic() - began} {message}\n".encode())
            time.sleep(options.rest_millis / 1000)

    threads = [threading.Thread(target=call_again_and_again) for _ in range(options.threads)]
    for thread in threads:
        thread.start()
    if not options.calls:
        sys.stdin.read()
        is_over.set()
    for thread in threads:
        thread.join()


def main() -> None:
    parser = argparse.ArgumentParser()
    roles = parser.add_subparsers(required=True)
    server, client = roles.add_parser("server"), roles.add_parser("client")
    server.set_defaults(run=serve)
    server.add_argument("port")
    server.add_argument("millis", type=float)
    server.add_argument("--workers", type=int, default=32)
    client.set_defaults(run=load)
    client.add_argument("target")
    client.add_argument("calls", type=int)
    client.add_argument("threads", type=int)
    client.add_argument("--method", default="/shop.Orders/Get")
    client.add_argument("--metadata", action="append", default=[])
    client.add_argument("--bytes", type=int, default=0)
    client.add_argument("--deadline", type=float, default=20)
    client.add_argument("--rest-millis", type=float, default=2)
    client.add_argument("--retry", action="store_true")
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
