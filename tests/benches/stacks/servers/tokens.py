"""Streams ten tokens, 30 ms apart, for eight requests at a time. The head goes out at once."""

import asyncio
import contextlib

BATCH = asyncio.Semaphore(8)


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError, asyncio.IncompleteReadError), contextlib.closing(writer):
        while await reader.readuntil(b"\r\n\r\n"):
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
            async with BATCH:
                for _ in range(10):
                    await asyncio.sleep(0.03)
                    if not writer.is_closing():
                        writer.write(b"9\r\ndata: a\n\n\r\n")
            writer.write(b"0\r\n\r\n")


async def main() -> None:
    server = await asyncio.start_server(serve, port=8080, backlog=4096)
    await server.serve_forever()


asyncio.run(main())
