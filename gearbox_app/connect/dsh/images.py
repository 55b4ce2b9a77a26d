"""Makes DSH send images to Gearbox for every model."""

from collections.abc import Callable

from gearbox_app.config_editor.yaml_text import KeyPath
from gearbox_app.connect.dsh.settings import BUILT_IN_PROVIDER, DshProvider


def enable_images(provider: DshProvider, set_value: Callable[[KeyPath, object], object]) -> list[str]:
    """Declares image input for the text-only models and returns their names.

    `set_value` writes below the provider's settings.
    DSH does not send images to a text-only model, so Gearbox could not convert them to text.
    """
    is_built_in, models = provider.name == BUILT_IN_PROVIDER, provider.get_setting("models")
    key = "inputModalities" if is_built_in else "input"
    if isinstance(models, list) and models:
        names = [str(model["id"]) for model in models if isinstance(model, dict) and "id" in model]
        group, names = "models", names + (provider.unlisted_models if is_built_in else [])
    elif is_built_in:
        return []
    else:
        group, names = (
            "modelOverrides",
            [*(provider.get_setting("modelOverrides") or ()), *provider.unlisted_models],
        )

    changed_names = []
    for name in names:
        model = provider.get_setting(group, name)
        modalities = model.get(key) if isinstance(model, dict) else None
        if model is None and group == "models":
            set_value((group, name), {"id": name, key: ["text", "image"]})
        elif not modalities:
            set_value((group, name, key), ["text", "image"])
        elif isinstance(modalities, list) and "image" not in modalities:
            set_value((group, name, key, "image"), "image")
        else:
            continue
        changed_names.append(name)
    return changed_names
