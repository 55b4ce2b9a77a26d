"""Predicts the model that will receive an uploaded image. The upload itself names no model or session."""

from proxy.pipeline.route import Route

MAX_ENTRIES = 1000


class RecentModels:
    """The model of the latest main request, for each route and API key."""

    def __init__(self) -> None:
        self._model_names: dict[tuple[str, int], str] = {}

    def record_model(self, route: Route, credential_hash: int, model_name: str) -> None:
        self._model_names[route.name, credential_hash] = model_name
        if len(self._model_names) > MAX_ENTRIES:
            del self._model_names[next(iter(self._model_names))]

    def predict_model(self, route: Route, credential_hash: int) -> str | None:
        return route.upstream.model or self._model_names.get((route.name, credential_hash))
