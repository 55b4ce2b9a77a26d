// The settings form, for one route at a time.

import { fetchJson } from "./api.js";
import { h } from "./dom.js";
import { Draft } from "./settings-draft.js";
import {
  renderGenericField,
  renderJsonSelectField,
  renderModelOverrides,
  renderSelectField,
  renderTextField,
} from "./settings-fields.js";
import { renderFallbacks, renderPatterns, renderRules, renderSections } from "./settings-lists.js";
import { renderButton, toOptions, renderNotice, requestRender, renderSelect } from "./components.js";
import { buildViewHash, getViewParameters } from "./view-parameters.js";
import { t } from "./i18n.js";

const drafts = new Map();
let settings;
let saveCount = 0;

export async function loadView() {
  const initialSaveCount = saveCount;
  const response = await fetchJson("settings");
  if (initialSaveCount !== saveCount) return;
  settings = response;
  for (const [name, route] of Object.entries(settings.routes))
    drafts.get(name)?.confirmChanges((key) => getSavedValue(route, key));
}

function getSavedValue(route, key) {
  if (key[0] === "models") return key.reduce((node, name) => node?.[name], route);
  return [...route.defaults, ...route.options].find((option) => option.key.join(".") === key.join("."))
    ?.value;
}

export function renderView() {
  const routeNames = Object.keys(settings.routes);
  const name = routeNames.find((routeName) => routeName === getViewParameters().route) ?? "default";
  if (!drafts.has(name)) drafts.set(name, new Draft());
  const [route, draft] = [settings.routes[name], drafts.get(name)];
  draft.warnings = route.warnings;
  const otherRoutes = routeNames.filter((routeName) => routeName !== name);
  const unrenderedOptions = new Set(route.defaults);
  const bindOption = (keyPath) => {
    const key = keyPath.split(".");
    unrenderedOptions.delete(route.defaults.find((option) => option.key.join(".") === keyPath));
    return draft.bindField(key, getSavedValue(route, key));
  };
  const effortOptions = toOptions(["inherit", ...settings.levels]);
  const budgetProps = { inputmode: "decimal", placeholder: t("no limit") };
  const formatRoute = (routeName) =>
    drafts.get(routeName)?.changes.size ? t("{0} (unsaved)", routeName) : routeName;
  const renderOption = (keyPath, label, hint) => {
    const option = route.defaults.find(({ key }) => key.join(".") === keyPath);
    if (!unrenderedOptions.delete(option)) return null;
    const readers = [...new Set(["ocr", option.value, ...routeNames])].map((reader) => [reader, reader]);
    return renderSelectField(
      label,
      draft.bindField(option.key, option.value),
      option.choices ? toOptions(option.choices) : readers,
      hint,
    );
  };
  const renderFieldset = (title, hint, ...content) =>
    h("fieldset.card", h("legend", title), h("p.hint", hint), content);
  const selectRoute = (value) => {
    location.hash = buildViewHash("settings", { route: value });
    requestRender();
  };
  const discardDraft = () => {
    draft.discard();
    requestRender();
  };
  const isDisabled = String(!draft.changes.size || draft.isSaving);
  return h(
    "div.narrow",
    h(
      "div.section-header",
      h("h2", t("Settings")),
      h(
        "label.inline",
        t("Route"),
        renderSelect(
          { value: name },
          routeNames.map((routeName) => [routeName, formatRoute(routeName)]),
          selectRoute,
        ),
      ),
    ),
    h(
      "form.stack",
      { key: name, onsubmit: (event) => saveDraft(event, name, draft) },
      route.read_only &&
        h("p.notice.warning", t("{0} is read-only, so changes cannot be saved.", route.file)),
      renderFieldset(
        t("Defaults"),
        t("Defaults apply to every session that does not override them, including active sessions."),
        h(
          "div.fields",
          renderOption("gear.default", t("Gear"), t("Selects the pacing instruction for the model.")),
          renderOption(
            "intent.strategy",
            t("Intent"),
            t("Auto classifies the first task as inspect-first or direct."),
          ),
          renderOption(
            "plans.mode",
            t("Plans"),
            t("Shadow only predicts. On answers planned steps without the model."),
          ),
          renderOption("effort.default", t("Effort"), t("Inherit uses the client's effort.")),
          renderOption("effort.min", t("Minimum effort"), t("A lower effort is raised to this level.")),
          renderOption("effort.max", t("Maximum effort"), t("A higher effort is lowered to this level.")),
          renderSelectField(t("Effort in the fast gear"), bindOption("gear.fast.effort"), effortOptions),
          renderSelectField(t("Effort in the max gear"), bindOption("gear.max.effort"), effortOptions),
        ),
      ),
      renderFieldset(
        t("Images"),
        t("For a text-only model, Gearbox replaces each image with text."),
        h(
          "div.fields",
          renderOption("vision.mode", t("Vision mode"), t("Auto uses the model's known capabilities.")),
          renderOption(
            "vision.reader",
            t("Image reader"),
            t("OCR runs locally. A reader route receives the images."),
          ),
        ),
      ),
      renderFieldset(
        t("Fallback routes"),
        t("Tried in order after an outage, a timeout or a rate limit."),
        renderFallbacks(bindOption("fallback"), otherRoutes),
      ),
      name !== "default" &&
        renderFieldset(
          t("Model patterns"),
          t("This route receives the default route's requests for these models."),
          renderPatterns(bindOption("match")),
        ),
      renderFieldset(
        t("Rules"),
        t("The first rule whose conditions all hold sends the request to another route."),
        renderRules(bindOption("rules"), otherRoutes),
      ),
      renderFieldset(
        t("Budget"),
        t("Past a limit, Gearbox refuses model calls. It also refuses a model without a price."),
        h(
          "div.fields",
          renderTextField(t("USD per session"), bindOption("budget.session_usd"), budgetProps),
          renderTextField(t("USD per day"), bindOption("budget.daily_usd"), budgetProps),
        ),
      ),
      renderFieldset(
        t("Loop guard"),
        t("Acts when a coding agent repeats the same calls with the same results."),
        h(
          "div.fields",
          renderOption("loops.mode", t("Loop guard mode")),
          renderTextField(t("Repeats before a note"), bindOption("loops.note_after"), {
            inputmode: "numeric",
          }),
          renderTextField(t("Repeats before a stop"), bindOption("loops.stop_after"), {
            inputmode: "numeric",
          }),
          renderJsonSelectField(t("At the stop"), bindOption("loops.escalate_to"), [
            ["null", t("end the turn")],
            ...otherRoutes.map((routeName) => [JSON.stringify(routeName), t("move to {0}", routeName)]),
          ]),
        ),
      ),
      renderFieldset(
        t("Prompt sections"),
        t("Text for the system prompt. A change has no effect on conversations that have begun."),
        renderSections(bindOption("sections")),
      ),
      unrenderedOptions.size > 0 &&
        renderFieldset(
          t("Other stages"),
          t("Options that installed stages mark as editable."),
          h(
            "div.fields",
            [...unrenderedOptions].map((option) => renderGenericField(draft, option)),
          ),
        ),
      renderFieldset(
        t("Model capabilities"),
        t("Overrides for models whose catalogue entry is missing or incorrect."),
        renderModelOverrides(draft, route.models, settings.levels),
      ),
      h(
        "div.card.form-actions",
        h("button.primary", { type: "submit", "aria-disabled": isDisabled }, t("Save")),
        renderButton(t("Discard"), discardDraft, { "aria-disabled": isDisabled }),
        h("span.hint", t("Writes to {0} and keeps its comments.", route.file)),
        renderNotice(draft.message),
      ),
    ),
  );
}

async function saveDraft(event, name, draft) {
  event.preventDefault();
  if (!draft.changes.size || draft.isSaving) return;
  settings = (await draft.save(name)) ?? settings;
  saveCount += 1;
  if (draft.message.variant === "success" && settings.routes[name]?.warnings.length)
    draft.message = { variant: "warning", text: t("Saved, but see the warnings beside the fields.") };
  requestRender();
  document.querySelector("[aria-invalid]")?.focus();
}

addEventListener("beforeunload", (event) => {
  if ([...drafts.values()].some((draft) => draft.changes.size)) event.preventDefault();
});
