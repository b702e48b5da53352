"""An ordinary gRPC server, which serves 100 calls a second and knows nothing of throttle:

    throttle run --config throttle.toml &
    python3 server.py
"""

import time
from concurrent.futures import ThreadPoolExecutor

import grpc


def greet(name: bytes, _context: object) -> bytes:
    time.sleep(0.04)  # Stands for real work.
    return name


def main() -> None:
    server = grpc.server(ThreadPoolExecutor(4))
    methods = {"Greet": grpc.unary_unary_rpc_method_handler(greet)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Greeter", methods)])
    server.add_insecure_port("[::]:50051")
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    main()
