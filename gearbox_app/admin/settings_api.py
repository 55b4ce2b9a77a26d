"""The endpoints that read and change the editable options in the config file."""

import asyncio
from typing import Literal, get_args, get_origin

from aiohttp import web

from gearbox_app.admin.json_http import build_json_response, get_route_name, read_json_body
from gearbox_app.admin.option_warnings import find_warnings
from gearbox_app.api_models import (
    ApiError,
    EditableOption,
    FieldError,
    RouteSettings,
    SettingsPatch,
    SettingsResponse,
)
from gearbox_app.config_editor import route_edits
from gearbox_app.config_editor.route_options import STRUCTURED_KEYS, get_option_values
from proxy.config.options import list_editable_fields
from proxy.config.schema import ModelOverride, RouteOptions
from proxy.gateway.live_config import LiveConfig
from proxy.messages.effort import EFFORT_LEVELS
from proxy.server.app_keys import GATEWAY
from proxy.utils.reasons import get_reason_code, make_reason

routes = web.RouteTableDef()


@routes.get("/gearbox/api/settings")
async def get_settings(request: web.Request) -> web.Response:
    return build_json_response(await asyncio.to_thread(_read_settings, request.app[GATEWAY].config))


@routes.patch("/gearbox/api/settings/{route}")
async def update_settings(request: web.Request) -> web.Response:
    config, patch = request.app[GATEWAY].config, await read_json_body(request, SettingsPatch)
    try:
        await reload_valid_config(config)
        await asyncio.to_thread(route_edits.edit_route, config.path, get_route_name(request), patch.changes)
    except route_edits.EditError as error:
        settings = await asyncio.to_thread(_read_settings, config)
        settings.error = build_edit_error(error)
        return build_json_response(settings, error.status)
    await config.reload()
    return build_json_response(await asyncio.to_thread(_read_settings, config))


async def reload_valid_config(config: LiveConfig) -> None:
    """Saving must not activate a file that the server has rejected, such as one that an editor truncated."""
    await config.reload()
    if message := config.error_message:
        raise route_edits.EditError(
            make_reason("settings.invalid_config", "Fix the config file first: {error}", error=message)
        )


def build_edit_error(error: route_edits.EditError) -> ApiError:
    fields = [FieldError(key, str(cause), get_reason_code(cause)) for key, cause in error.fields.items()]
    return ApiError(str(error), get_reason_code(error.reason), fields=fields)


def _read_settings(config: LiveConfig) -> SettingsResponse:
    route_settings, model_fields = {}, {*list_editable_fields(ModelOverride), "price"}
    live_routes = config.routes
    for name, options in config.current.routes.items():
        file, values = route_edits.find_route_file(config.path, name), get_option_values(options)
        warnings = find_warnings(live_routes[name], live_routes) if name in live_routes else ()
        route_settings[name] = RouteSettings(
            file=str(file),
            read_only=route_edits.is_read_only(file),
            defaults=_list_editable_options(options),
            models={model: entry.model_dump(include=model_fields) for model, entry in options.models.items()},
            options=[EditableOption(key, values.get(key), None) for key in STRUCTURED_KEYS],
            warnings=[FieldError(key, str(reason), get_reason_code(reason)) for key, reason in warnings],
        )
    return SettingsResponse(EFFORT_LEVELS, route_settings)


def _list_editable_options(options: RouteOptions) -> list[EditableOption]:
    """The choices come from each field's type, so the form offers exactly what the loader accepts."""
    editable_options = []
    for stage in options.stages:
        for name in list_editable_fields(type(stage)):
            annotation = type(stage).model_fields[name].annotation
            choices = get_args(annotation) if get_origin(annotation) is Literal else None
            value = stage.model_dump(mode="json", include={name})[name]
            editable_options.append(EditableOption((stage.key, name), value, choices))
    return editable_options
