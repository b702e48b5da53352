"""Open-loop gRPC calls, each on a new connection.

Usage: grpc_load.py TARGET RATE:SECONDS...
Prints a line for each call: when it began, how long it took, and its status.
"""

import asyncio
import sys
import time

import grpc


async def call(target: str, epoch: float) -> None:
    began = time.monotonic()
    async with grpc.aio.insecure_channel(target, [("grpc.use_local_subchannel_pool", 1)]) as channel:
        try:
            reply = await channel.unary_unary("/Greeter/Greet")(b"you", timeout=1)
            status = "OK" if reply == b"Hello, you" else "CORRUPT"
        except grpc.aio.AioRpcError as error:
            status = error.code().name
    print(began - epoch, time.monotonic() - began, status)


async def main(target: str, *phases: str) -> None:
    epoch = due = time.monotonic()
    calls = []
    for phase in phases:
        rate, seconds = map(float, phase.split(":"))
        for _ in range(int(rate * seconds)):
            due += 1 / rate
            await asyncio.sleep(due - time.monotonic())
            calls.append(asyncio.create_task(call(target, epoch)))
    await asyncio.gather(*calls)


asyncio.run(main(*sys.argv[1:]))
