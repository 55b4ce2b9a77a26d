"""The endpoints that read request records: the list, the statistics and the Prometheus metrics."""

import asyncio

from aiohttp import web

from gearbox_app.admin.json_http import build_json_response, get_page_size, get_query_number
from gearbox_app.admin.periods import parse_period
from proxy.gateway.gateway import Gateway
from proxy.records.queries import query_records
from proxy.records.stats import query_stats
from proxy.server.app_keys import GATEWAY

routes = web.RouteTableDef()


@routes.get("/gearbox/api/requests")
async def list_records(request: web.Request) -> web.Response:
    session_id, limit = request.query.get("session"), get_page_size(request)
    before_id, store = int(get_query_number(request, "before")), (await _flush_gateway(request)).store
    records = await store.query(lambda database: query_records(database, session_id, limit, before_id))
    return build_json_response(records)


@routes.get("/gearbox/api/stats")
async def get_stats(request: web.Request) -> web.Response:
    period, store = parse_period(request), (await _flush_gateway(request)).store
    return build_json_response(await store.query(lambda database: query_stats(database, *period)))


@routes.get("/metrics")
async def get_metrics(request: web.Request) -> web.Response:
    gateway = await _flush_gateway(request)
    text = await asyncio.to_thread(lambda: gateway.record_writer.metrics.text())
    return web.Response(body=text, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})


async def _flush_gateway(request: web.Request) -> Gateway:
    """Writes the buffered records, so that the response includes every finished request."""
    await request.app[GATEWAY].flush()
    return request.app[GATEWAY]
