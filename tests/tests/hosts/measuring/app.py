"""Takes as many milliseconds as the query says, in the way that the path names."""

import threading
import time
from collections.abc import Callable

LOCK = threading.Lock()


def application(environ: dict[str, str], start_response: Callable[..., object]) -> list[bytes]:
    seconds = int(environ["QUERY_STRING"] or 0) / 1000
    if environ["PATH_INFO"] == "/compute":
        end = time.thread_time() + seconds
        while time.thread_time() < end:
            pass
    elif environ["PATH_INFO"] == "/lock":
        with LOCK:
            time.sleep(seconds)
    else:
        time.sleep(seconds)
    start_response("200 OK", [("Content-Length", "2")])
    return [b"ok"]
