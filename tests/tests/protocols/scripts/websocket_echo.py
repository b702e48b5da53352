"""Both ends of a WebSocket echo.

websocket_echo.py serve PORT
websocket_echo.py URL          prints the echo of each line of standard input
"""

import asyncio
import sys
from typing import Any

import websockets  # type: ignore[import-not-found, unused-ignore]


async def echo(peer: Any) -> None:
    async for message in peer:
        await peer.send(message)


async def serve(port: int) -> None:
    async with websockets.serve(echo, "127.0.0.1", port):
        await asyncio.Future()


async def talk(url: str) -> None:
    async with websockets.connect(url, compression=None) as peer:
        while line := await asyncio.to_thread(sys.stdin.readline):
            await peer.send(line)
            print(await asyncio.wait_for(peer.recv(), 20), end="", flush=True)


asyncio.run(serve(int(sys.argv[2])) if sys.argv[1] == "serve" else talk(sys.argv[1]))
