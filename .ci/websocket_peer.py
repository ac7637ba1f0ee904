"""The part of python3-websockets in websocket_test.go.

    websocket_peer.py server COMPRESS PEM    prints its port, and then how each client closed
    websocket_peer.py URL COMPRESS PEM       reads the messages to send as JSON, and prints how the server closed

PEM holds a certificate and its key, and is empty for no TLS.
"""
import asyncio
import base64
import json
import ssl
import sys

import websockets

role, compress, pem = sys.argv[1:]
options = {"subprotocols": ["v1"], "compression": "deflate" if compress == "true" else None, "max_size": None}


async def echo(ws):
    try:
        while (message := await ws.recv()) != "close":
            await (await ws.ping(b"there?"))
            await ws.send(message)
        await ws.close(4001, "as asked")
    except websockets.ConnectionClosed:
        await ws.wait_closed()
    print(ws.close_code, ws.close_reason, flush=True)


async def serve():
    if pem:
        options["ssl"] = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        options["ssl"].load_cert_chain(pem)
    async with websockets.serve(echo, "127.0.0.1", 0, **options) as server:
        print(server.sockets[0].getsockname()[1], flush=True)
        await asyncio.Future()


async def talk():
    if pem:
        options["ssl"] = ssl.create_default_context(cafile=pem)
    ws = await websockets.connect(role, **options)
    assert ws.subprotocol == "v1"
    for entry in json.load(sys.stdin):
        message = base64.b64decode(entry["Data"])
        if not entry["Binary"]:
            message = message.decode()
        await ws.send([message[:3], message[3:]])
        if message == "close":
            await ws.wait_closed()
            break
        assert await ws.recv() == message
        await (await ws.ping(b"there?"))
    await ws.close(4000, "done")
    print(ws.close_code, ws.close_reason)


asyncio.run(serve() if role == "server" else talk())
