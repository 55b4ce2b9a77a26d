// The controls for a session's settings, and their pending changes.

import { sendRequest } from "./api.js";
import { h } from "./dom.js";
import { toOptions, renderNotice, requestRender, renderSelect } from "./components.js";
import { t } from "./i18n.js";

/** By session: its last known state, its unsaved changes, and a message. */
const sessions = new Map();

/** Ignores `state` if `requestTime` precedes the last save, so that a slow poll cannot revert a change. */
export function cacheSessionState(state, requestTime) {
  const entry = sessions.get(state.id) ?? {
    state,
    pendingChanges: {},
    isSaving: false,
    message: null,
    savedAt: 0,
  };
  if (!entry.isSaving && requestTime >= entry.savedAt) entry.state = state;
  sessions.set(state.id, entry);
}

export function getSessionState(id) {
  return sessions.get(id).state;
}

export function renderSessionControls(id, health) {
  const entry = sessions.get(id);
  const { settings } = health.routes[entry.state.route] ?? health.routes.default;
  const values = { ...entry.state.settings, route: entry.state.selected_route, ...entry.pendingChanges };
  const renderSetting = (name, label) =>
    h(
      "label.setting",
      { key: name },
      h("span", label),
      renderSelect({ value: values[name], "aria-label": label }, toOptions(settings[name].choices), (value) =>
        changeSetting(entry, name, value),
      ),
    );
  const renderGearOption = (value) =>
    h(
      `label.gear-option.${value}`,
      h("input", {
        type: "radio",
        name: `gear ${id}`,
        checked: value === values.gear,
        onchange: () => changeSetting(entry, "gear", value),
      }),
      renderGearIcon(value),
      t(value),
    );
  const renderGearSelector = () =>
    h(
      "div.setting",
      h("span", { "aria-hidden": "true" }, t("Gear")),
      h(
        "div.gear-selector",
        { role: "radiogroup", "aria-label": t("Gear") },
        settings.gear.choices.map(renderGearOption),
      ),
    );
  const routeOptions = Object.keys(health.routes).map((name) => [name, name]);
  const renderRouteSelector = () =>
    h(
      "label.setting",
      { key: "route", title: t("A switch to another model misses the provider's cache once.") },
      h("span", t("Route")),
      renderSelect({ value: values.route, "aria-label": t("Route") }, routeOptions, (value) =>
        changeSetting(entry, "route", value),
      ),
    );
  const labels = new Map(Object.entries({ effort: t("Effort"), strategy: t("Intent") }));
  const names = new Set([...labels.keys(), ...Object.keys(settings)]);
  names.delete("gear");
  return [
    h(
      "div.controls",
      renderGearSelector(),
      [...names].map((name) => renderSetting(name, labels.get(name) ?? name)),
      routeOptions.length > 1 && renderRouteSelector(),
    ),
    renderNotice(entry.message),
  ];
}

export function renderGearIcon(gear) {
  const pathData = { off: "M4 8h8", fast: "M6 4l4 4-4 4", max: "M3.5 4l4 4-4 4M8.5 4l4 4-4 4" }[gear];
  return h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: pathData }));
}

/** Sends one PATCH at a time, because concurrent ones would have the same `expected_revision`. */
async function changeSetting(entry, name, value) {
  entry.pendingChanges[name] = value;
  entry.message = null;
  requestRender();
  if (entry.isSaving) return;
  entry.isSaving = true;
  while (Object.keys(entry.pendingChanges).length) {
    await saveSettings(entry, { ...entry.pendingChanges });
  }
  entry.isSaving = false;
  requestRender();
}

async function saveSettings(entry, changes) {
  const path = `sessions/${encodeURIComponent(entry.state.id)}`;
  const { status, body, error } = await sendRequest("PATCH", path, {
    ...changes,
    expected_revision: entry.state.revision,
  });
  if (body.id) entry.state = body;
  entry.savedAt = performance.now();
  if (body.cache_warning) {
    entry.message = { variant: "warning", text: t("The next request will miss the provider's cache once.") };
  }
  if (error) {
    entry.pendingChanges = {};
    const conflictText = t(
      "This session was changed elsewhere, so your change was not made. This is its current state.",
    );
    entry.message =
      status === 409
        ? { variant: "warning", text: conflictText }
        : { variant: "danger", text: error.message };
  }
  for (const [name, value] of Object.entries(changes)) {
    if (entry.pendingChanges[name] === value) delete entry.pendingChanges[name];
  }
}
