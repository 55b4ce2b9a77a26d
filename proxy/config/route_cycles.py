"""Finds the rules that could send a request back to a route that it has left."""

from collections.abc import Iterator, Mapping, Sequence

from proxy.config.errors import KeyPath
from proxy.config.schema import Config


def find_rule_cycles(config: Config) -> Iterator[tuple[KeyPath, str]]:
    """Every route name in `config` must exist."""
    edges = {
        name: [
            *(rule.route for rule in route.rules),
            *(other for stage in route.stages for other in stage.list_diversion_routes()),
        ]
        for name, route in config.routes.items()
    }
    edges["default"] += [name for name, route in config.routes.items() if route.match and name != "default"]
    for name, route in config.routes.items():
        for index, rule in enumerate(route.rules):
            if path := _find_path(edges, rule.route, name):
                yield (
                    ("routes", name, "rules", index, "route"),
                    f"can form the cycle {' -> '.join([name, *path])}; remove one of its rules, "
                    "`match` patterns or `intent.routes`, or give this rule a route of its own",
                )


def _find_path(edges: Mapping[str, Sequence[str]], start: str, end: str) -> list[str] | None:
    """Returns a shortest list of route names from `start` to `end`, or None if `end` is unreachable."""
    paths, visited = [[start]], {start}
    for path in paths:
        if path[-1] == end:
            return path
        paths += ([*path, name] for name in edges[path[-1]] if name not in visited)
        visited.update(edges[path[-1]])
    return None
