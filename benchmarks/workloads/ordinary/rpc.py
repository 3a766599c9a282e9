"""A `websockets` server that computes an answer to each message."""

import json

from websockets.asyncio import server


async def handler(websocket):
    async for message in websocket:
        count = json.loads(message)["n"]
        await websocket.send(json.dumps({"sum": sum(n * n for n in range(count))}))


async def serve(sockets):
    return [await server.serve(handler, sock=each, compression=None) for each in sockets]
