"""A named upstream, with its stage options and its fallback routes."""

from functools import cached_property, lru_cache

from proxy.config.options import Setting
from proxy.config.rules import Rule
from proxy.config.schema import RouteOptions, UpstreamOptions
from proxy.providers.credentials import KEY_HEADERS
from proxy.providers.upstream import Upstream, matches_pattern
from proxy.utils.reasons import Reason, make_reason


class Route:
    def __init__(self, name: str, options: RouteOptions) -> None:
        self.name = name
        self.options = options
        self.has_budget = options.budget.has_limit
        self.list_rules = lru_cache(maxsize=64)(self._list_rules)
        model_overrides = {pattern: model.get_model_fields() for pattern, model in options.models.items()}
        self.upstream = Upstream(
            **{name: value for name, value in options.upstream if not name.startswith("api_key_")},
            key_variables=options.upstream.key_variables,
            key_file=options.upstream.key_file,
            model_overrides=model_overrides,
        )

    @cached_property
    def settings(self) -> dict[str, Setting]:
        """The session settings that the route's stages declare. The first declaration of a name applies."""
        settings: dict[str, Setting] = {}
        for stage in self.options.stages:
            for name, setting in stage.settings().items():
                settings.setdefault(name, setting)
        return settings

    @cached_property
    def defaults(self) -> dict[str, str]:
        return {name: setting.default for name, setting in self.settings.items()}

    @property
    def has_own_key(self) -> bool:
        """Whether the route replaces the client's key."""
        upstream = self.options.upstream
        return bool(upstream.key_source) or any(name.lower() in KEY_HEADERS for name in upstream.headers)

    def derive_route(self, name: str, upstream: UpstreamOptions) -> Route:
        """Returns a route to `upstream` with this route's stage options and model capabilities."""
        return Route(
            name, self.options.model_copy(update={"upstream": upstream, "match": [], "fallback": []})
        )

    def _list_rules(self, purpose: str, client: str, is_subagent: bool) -> list[tuple[int, Rule]]:
        """The rules, with their indexes, whose `purpose`, `client` and `subagent` conditions hold."""
        return [
            (index, rule)
            for index, rule in enumerate(self.options.rules)
            if rule.when.purpose in (None, purpose)
            and rule.when.client in (None, client)
            and rule.when.subagent in (None, is_subagent)
        ]

    def matches(self, model_name: str) -> bool:
        return any(matches_pattern(model_name, pattern) for pattern in self.options.match)

    def get_missing_key_error(self) -> Reason | None:
        upstream = self.upstream
        if upstream.key_file and upstream.key_file.error_message:
            return make_reason(
                "route.invalid_key_file",
                "Route '{route}' cannot use its `api_key_file`: {error}",
                route=self.name,
                error=upstream.key_file.error_message,
            )
        missing_key_variable = None if upstream.usable_keys else " or $".join(upstream.key_variables)
        if variable := missing_key_variable or upstream.extras.find_unusable_variable():
            return make_reason(
                "route.missing_key",
                "Route '{route}' takes its key from ${variable}, which is not set for Gearbox",
                route=self.name,
                variable=variable,
            )
        return None
