"""The keys of the objects that handlers read from the aiohttp application."""

from aiohttp.web import AppKey

from proxy.gateway.gateway import Gateway
from proxy.server.access import AccessControl
from proxy.utils.memory import BodyBudget

GATEWAY = AppKey("gateway", Gateway)
ACCESS_CONTROL = AppKey("access_control", AccessControl)
BODY_BUDGET = AppKey("body_budget", BodyBudget)
