"""For gunicorn: each request keeps its worker for 100 ms."""

import time
from collections.abc import Callable


def app(_environ: object, start_response: Callable[[str, list[tuple[str, str]]], object]) -> list[bytes]:
    time.sleep(0.1)
    start_response("200 OK", [("Content-Length", "2")])
    return [b"ok"]
