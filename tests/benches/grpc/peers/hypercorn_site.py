"""An application on Hypercorn with one path, on the port of its argument.

Like a framework's router, it answers any other path without reading the body, unless a further argument makes
it patient.
"""

import asyncio
import sys
from collections.abc import Awaitable, Callable

from hypercorn.asyncio import serve
from hypercorn.config import Config

Message = dict[str, object]


async def site(
    scope: Message, receive: Callable[[], Awaitable[Message]], send: Callable[[Message], Awaitable[None]]
) -> None:
    if scope["type"] != "http":
        return
    is_known = scope["path"] == "/shop.Orders/Get"
    while (is_known or sys.argv[2:]) and (await receive()).get("more_body"):
        pass
    await send({"type": "http.response.start", "status": 200 if is_known else 404, "headers": []})
    await send({"type": "http.response.body", "body": b"ok" if is_known else b"no such page"})


config = Config.from_mapping(bind=f"0.0.0.0:{sys.argv[1]}", keep_alive_max_requests=sys.maxsize)
asyncio.run(serve(site, config))
