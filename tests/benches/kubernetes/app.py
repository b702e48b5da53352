"""The application of the pods."""

import threading
import time
from typing import Callable

lock = threading.Lock()
at_once = 0
peak = 0


def sleep() -> None:
    global at_once, peak
    with lock:
        at_once += 1
        peak = max(peak, at_once)
    time.sleep(0.1)
    with lock:
        at_once -= 1


def compute() -> None:
    end = time.thread_time() + 0.01
    while time.thread_time() < end:
        pass


def application(request: dict[str, str], respond: Callable[[str, list[tuple[str, str]]], None]) -> list[bytes]:
    path = request["PATH_INFO"]
    if path == "/healthz":
        respond("302 Found", [("Location", "/en/healthz"), ("Content-Length", "0")])
        return []
    if path == "/":
        sleep()
    elif path == "/compute":
        compute()
    body = str(peak).encode()
    respond("200 OK", [("Content-Length", str(len(body)))])
    return [body]
