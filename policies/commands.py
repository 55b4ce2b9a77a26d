"""Chat commands that change a session's settings or print its status. The model never receives them."""

import re
from itertools import takewhile

from proxy.messages.chat_commands import LOCAL_ANSWER, STATUS_COMMAND, Command, parse_command
from proxy.messages.edits import HideLine, HideTurn
from proxy.messages.parts import UserText
from proxy.pipeline.exchange import Exchange, RouteSelectedError
from proxy.pipeline.reply import Reply
from proxy.pipeline.route import Route
from proxy.pipeline.services import Services
from proxy.pipeline.stage import Capability, Forward, Stage, collect_session_fields, get_stages
from proxy.sessions.formatting import format_cost
from proxy.sessions.route_moves import ROUTE_SETTING
from proxy.utils.errors import StoreError
from proxy.utils.reasons import make_reason
from proxy.wire.view import View

_LEADING_COMMANDS = ("gear", "effort", "intent")
"""The status line begins with these. Other stages' commands follow in chain order."""


class Commands(Stage):
    """Chat commands, such as `/gear` and `/effort`, which Gearbox answers itself."""

    key = "commands"

    enabled: bool = True
    """Whether Gearbox runs chat commands. Set it to `false` if chat users must not change settings."""

    async def __call__(self, exchange: Exchange, forward: Forward) -> Reply:
        view = exchange.view
        if view.is_auxiliary or not (view.command_texts or view.transcript.special_messages):
            return await forward()
        hidden = _hide_commands(exchange, self.enabled)
        is_unidentified = view.opening and not view.session_id and not view.is_subagent
        if self.enabled and is_unidentified and not exchange.session.settings.revision:
            # Conversations with the same first messages are indistinguishable, so each reapplies commands.
            await _apply_commands(
                exchange, [user_text for user_text in hidden if user_text.message < view.newest_step]
            )
        if not (new_texts := [user_text for user_text in hidden if _is_new(view, user_text)]):
            return await forward()
        commands = [_read_command(user_text) for user_text in new_texts]
        exchange.applied["command"] = commands[-1].name
        error_message = _validate_command(exchange, commands[-1]) or await _apply_commands(
            exchange, new_texts
        )
        if not error_message and not _needs_local_answer(view, new_texts[-1]):
            return await forward()
        prediction = await exchange.dry_run(forward)
        lines = [error_message] if error_message else []
        if error_message and not new_texts[-1].is_single_line:
            lines.append("The rest of your message has not been sent yet. It goes with your next one.")
        lines.append(
            _format_settings(exchange, prediction.effort, commands[-1].name == ROUTE_SETTING)
            + (_format_summary(exchange) if commands[-1].name == STATUS_COMMAND else "")
        )
        if miss_reason := prediction.cache_miss_reason:
            lines.append(f"The next request will miss the provider's cache once, because {miss_reason}.")
        return exchange.answer(LOCAL_ANSWER + "\n\n".join(lines))

    def health(self, route: Route, services: Services) -> Capability:
        if self.enabled:
            names = ", ".join(f"/{command}" for command in _get_commands(route))
            return Capability("applied", make_reason("commands.enabled", "{names} and /gearbox", names=names))
        return Capability("off", make_reason("commands.disabled", "turned off in the config"))


def _read_command(user_text: UserText) -> Command:
    return parse_command(user_text) or Command("", "")


def _hide_commands(exchange: Exchange, enabled: bool) -> list[UserText]:
    """Hides each command and each local answer in the history, and returns the hidden commands."""
    view, hidden = exchange.view, []
    state = exchange.session.get_builtin_shelf("commands", list[int])
    # Store format 1 has only `last`, the commands that were applied most recently.
    accepted, forwarded = {*state.get("accepted", state.get("last", ()))}, {*state.get("forwarded", ())}
    answers = {
        index: command
        for index, command in view.local_answers.items()
        if not command or command.position_hash not in forwarded - accepted
    }
    for user_text in view.command_texts:
        if view.delegated_from is not None and user_text.message >= view.delegated_from:
            break
        answer, key = (
            view.transcript.get_step_bounds(user_text.message)[1],
            user_text.position_hash ^ view.fields.position_seed,
        )
        if answers.get(answer) == user_text:
            hidden.append(user_text)
        elif key not in accepted and not (_is_command(exchange, user_text) and _is_typed(view, user_text)):
            continue
        # A command that a model answered predates Gearbox in this conversation, so it stays.
        elif answer in answers or (enabled and not _was_answered_by_model(view, user_text, answer)):
            hidden.append(user_text)
            accepted.add(key)
        elif _is_new(view, user_text):
            state["forwarded"] = sorted({*forwarded, user_text.position_hash})
    if accepted:
        state["accepted"] = sorted(accepted)
    for user_text in hidden:
        exchange.edit(user_text.message, HideLine(user_text.block))
        if _has_wrapper(exchange, user_text):
            exchange.edit(user_text.message, HideLine(user_text.block - 1, is_whole_block=True))
    for answer in answers:
        exchange.edit(answer, HideTurn())
    return hidden


def _was_answered_by_model(view: View, command: UserText, answer_index: int) -> bool:
    """Codex's compaction keeps the user's messages before its summary, without the answers."""
    is_retained = command.message < view.newest_checkpoint
    return answer_index < view.message_count and not is_retained and _is_standalone(view, command)


def _has_wrapper(exchange: Exchange, command: UserText) -> bool:
    """Whether the block before `command` names a custom command. One that a model has received stays."""
    view, prefixes = exchange.view, exchange.view.client_adapter.command_wrapper_prefixes
    if not (prefixes and command.block and command.is_single_line):
        return False
    state, key = exchange.session.get_builtin_shelf("command wrappers", bool), str(command.position_hash)
    if key not in state and (exchange.first_sight or _is_new(view, command)):
        state[key] = view.get_block_text(command.message, command.block - 1).startswith(prefixes)
    return state.get(key, False)


def _is_typed(view: View, user_text: UserText) -> bool:
    """Distinguish a typed command from an attached file, which can be a plain text block beside the prompt.

    A known client keeps attachments in the prompt's message. Another may send each as its own message.
    """
    if view.is_subagent and view.delegated_from is None:
        return False
    client = view.client_adapter
    start, end = (
        (user_text.message, user_text.message + 1)
        if client.is_coding_agent
        else view.transcript.get_step_bounds(user_text.message)
    )
    texts = view.get_user_texts(start, end)
    if len(texts) == 1 or client.wraps_attachments:
        return True
    # A session log has the boundaries of merged prompts, but only for the newest step.
    if view.log and _is_new(view, user_text) and view.text(user_text) in view.log.whole_prompts:
        return True
    is_first = user_text == view.get_user_texts(user_text.message, user_text.message + 1)[0]
    may_be_merged = client.merges_prompts and not view.log
    return (
        user_text.is_single_line and (is_first or may_be_merged) and not view.text(user_text).endswith("\n")
    )


def _is_new(view: View, user_text: UserText) -> bool:
    return (
        view.purpose == "main"
        and not view.is_subagent
        and user_text.message >= max(view.newest_step, view.newest_checkpoint)
        and not view.is_injected(user_text)
    )


def _is_standalone(view: View, command: UserText) -> bool:
    """Whether `command` is the only new user text, and no tool results await the model."""
    start, end = view.transcript.get_step_bounds(command.message)
    later = takewhile(lambda user_text: user_text > command, view.iter_user_texts_before(end))
    return command.is_single_line and all(map(view.is_injected, later)) and not view.get_calls(start)


def _needs_local_answer(view: View, command: UserText) -> bool:
    is_status_request = (
        _read_command(command).name == STATUS_COMMAND
        and command.is_single_line
        and command == view.get_user_texts(command.message)[-1]
    )
    return is_status_request or _is_standalone(view, command)


def _get_commands(route: Route) -> dict[str, str]:
    """Returns the name of the setting for each command name, in the order of the status line."""
    commands = {(setting.command or name).lower(): name for name, setting in route.settings.items()}
    return {command: commands[command] for command in _LEADING_COMMANDS if command in commands} | commands


def _get_choices(exchange: Exchange, command_name: str) -> dict[str, str]:
    """Returns the choices of a command's setting, by the word that selects each."""
    if command_name == ROUTE_SETTING:
        routes = exchange.origin.routes
        return {_to_word(name): name for name in routes if name == "default" or _runs_commands(routes[name])}
    route = exchange.route
    name = _get_commands(route).get(command_name)
    return {_to_word(choice): choice for choice in route.settings[name].choices} if name else {}


def _runs_commands(route: Route) -> bool:
    """On any other route, the chat could not switch back."""
    return any(isinstance(stage, Commands) and stage.enabled for stage in get_stages(route))


def _to_word(choice: str) -> str:
    """A command's value is one word, also for a choice that contains spaces or commas."""
    return re.sub(r"[\s,]+", "_", choice.lower()).rstrip(".") or "_"


def _is_command(exchange: Exchange, user_text: UserText) -> bool:
    """An invalid value is an error only on a line by itself. Before further lines it begins a prompt."""
    if user_text.is_indented or not (command := parse_command(user_text)):
        return False
    choices = _get_choices(exchange, command.name)
    return (
        command.name == STATUS_COMMAND
        or command.value in choices
        or (bool(choices) and user_text.is_single_line)
    )


def _validate_command(exchange: Exchange, command: Command) -> str | None:
    """Returns the error message for an invalid value."""
    choices = _get_choices(exchange, command.name)
    if not choices or command.value in choices:
        return None
    return f"/{command.name} takes one of: {', '.join(choices)}. Nothing was changed."


async def _apply_commands(exchange: Exchange, user_texts: list[UserText]) -> str | None:
    """Returns an error message. Each command applies once, so a retry cannot undo a later change.

    After `/route`, the request starts again, and the selected route's stages answer the command.
    """
    state, route, changes = exchange.session.get_builtin_shelf("commands", list[int]), exchange.route, {}
    applied_keys, seed = set(state.get("last", ())), exchange.view.fields.position_seed
    for user_text in user_texts:
        name, value = _read_command(user_text)
        if user_text.position_hash ^ seed not in applied_keys and value in (
            choices := _get_choices(exchange, name)
        ):
            changes[_get_commands(route).get(name, name)] = choices[value]
    if ROUTE_SETTING in changes and (obstacle := _find_switch_obstacle(exchange, changes[ROUTE_SETTING])):
        return f"Nothing was changed, because {obstacle}."
    if changes:
        try:
            await exchange.update_settings(changes)
        except StoreError as error:
            return f"Nothing was changed, because {error}."
        state["last"] = [user_text.position_hash ^ seed for user_text in user_texts]
    if ROUTE_SETTING in changes:
        raise RouteSelectedError
    return None


def _find_switch_obstacle(exchange: Exchange, route_name: str) -> str | None:
    origin = exchange.origin
    route = origin.base_route if route_name == "default" else origin.routes[route_name]
    if route is not exchange.route and not exchange.can_move_session(route.name):
        return "only the current provider has this conversation's history"
    key_error = route_name != "default" and route.get_missing_key_error()
    return f"the route is unusable: {key_error}" if key_error else None


def _format_settings(exchange: Exchange, sent_effort: str | None, shows_route: bool) -> str:
    """A session field that has the name of a command follows that command's value, in parentheses."""
    fields, items = collect_session_fields(exchange.route, exchange.session), []
    for command, name in _get_commands(exchange.route).items():
        value = exchange.setting(name)
        detail = _get_effort_detail(exchange, value, sent_effort) if name == "effort" else fields.get(command)
        suffix = f" ({_to_detail(detail)})" if detail and detail != value else ""
        items.append(f"{command} {_to_word(value)}{suffix}")
    if shows_route:
        items.append(
            f"route {_to_word(exchange.route.name)} ({_to_detail(exchange.target.name) or 'no model'})"
        )
    line = ", ".join(items)
    return f"{line[:1].upper()}{line[1:]}."


def _to_detail(text: str) -> str:
    return re.sub(r"[\s()]+", " ", text)


def _get_effort_detail(exchange: Exchange, effort: str, sent_effort: str | None) -> str | None:
    if effort != "inherit" and not exchange.target.model.efforts:
        return "not sent: no levels are known for this model"
    return f"sent as {sent_effort}" if sent_effort not in (None, effort) else None


def _format_summary(exchange: Exchange) -> str:
    route, total, target = exchange.route, exchange.session.statistics.total_with_subagents, exchange.target
    commands = [*_get_commands(route), *[ROUTE_SETTING] * (len(exchange.origin.routes) > 1)]
    usages = [f"/{command} {'|'.join(_get_choices(exchange, command))}" for command in commands]
    return (
        f" Route {target.route.name}, model {target.name}. "
        f"So far: {total.steps} steps, {total.model_calls} model calls, {total.cache_misses} cache misses, "
        f"cost {format_cost(total)}.\n\nSwitch with {', '.join(usages)}."
    )
