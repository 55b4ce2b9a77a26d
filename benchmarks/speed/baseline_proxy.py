"""The baseline proxy: it parses and serializes each request, and relays the response without parsing.

With a third argument it does not parse the request either, which measures the cost of aiohttp alone.
"""

import sys

import aiohttp
import orjson
import uvloop
from aiohttp import web


async def make_app(upstream, skip_parsing=None):
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))

    async def relay_request(request):
        body = await request.read()
        body = body if skip_parsing else orjson.dumps(orjson.loads(body))
        headers = {
            key: value
            for key, value in request.headers.items()
            if key.lower() not in ("host", "content-length")
        }
        async with session.post(upstream + request.path, data=body, headers=headers) as upstream_response:
            response = web.StreamResponse(
                status=upstream_response.status, headers={"Content-Type": upstream_response.content_type}
            )
            await response.prepare(request)
            async for chunk in upstream_response.content.iter_any():
                await response.write(chunk)
            return response

    app = web.Application(client_max_size=2**26)
    app.router.add_post("/{path:.*}", relay_request)
    return app


if __name__ == "__main__":
    app, port = make_app(*sys.argv[2:]), int(sys.argv[1])
    web.run_app(app, host="127.0.0.1", port=port, access_log=None, print=None, loop=uvloop.new_event_loop())
