// The fields of the settings form.

import { h } from "./dom.js";
import { renderButton, toOptions, requestRender, renderSelect } from "./components.js";
import { t } from "./i18n.js";

const EMPTY_CAPABILITIES = { images: null, efforts: null, max_output: null };
const NUMBER_PATTERNS = { numeric: /^-?\d{1,15}$/, decimal: /^\d{0,15}\.?\d{1,15}$/ };

export function renderSelectField(label, field, options, hint) {
  return renderField(label, field, hint, (props) =>
    renderSelect({ ...props, value: field.value }, options, field.setValue),
  );
}

/** Renders an option that the form has no label for, choosing the control by its `choices` or its type. */
export function renderGenericField(draft, { key, value, choices }) {
  const [label, field] = [key.join("."), draft.bindField(key, value)];
  const values = choices ?? (typeof value === "boolean" ? [true, false] : null);
  if (!values) return renderTextField(label, field, { inputmode: Number.isInteger(value) && "numeric" });
  return renderJsonSelectField(
    label,
    field,
    values.map((choice) => [JSON.stringify(choice), t(String(choice))]),
  );
}

/** The values in `options` are JSON, so that a choice need not be a string. */
export function renderJsonSelectField(label, field, options) {
  const setValue = (json) => field.setValue(JSON.parse(json));
  return renderSelectField(label, { ...field, value: JSON.stringify(field.value), setValue }, options);
}

export function renderTextField(label, field, inputProps, hint) {
  // Other text is sent unchanged, so that the config loader reports an invalid number.
  const pattern = NUMBER_PATTERNS[inputProps.inputmode];
  const parseText = (text) => (pattern?.test(text) ? Number(text) : text || null);
  const oninput = (event) => field.setValue(parseText(event.target.value));
  // The typed form of a number stays, such as the `1.0` of `1.05`.
  const input = document.getElementById(field.id);
  const value = input && parseText(input.value) === field.value ? input.value : String(field.value ?? "");
  return renderField(label, field, hint, (props) =>
    h("input", { ...props, ...inputProps, type: "text", value, oninput }),
  );
}

export function renderModelOverrides(draft, savedValues, levels) {
  const configuredNames = Object.keys(savedValues).filter((name) =>
    Object.values(savedValues[name]).some((value) => value !== null),
  );
  const capabilitiesByModel = new Map(Object.entries(savedValues));
  const addModel = () => {
    const input = document.getElementById("new-model");
    if (input.value.trim()) draft.addedModels.add(input.value.trim());
    input.value = "";
    requestRender();
  };
  const onkeydown = (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    addModel();
  };
  return [
    [...new Set([...configuredNames, ...draft.addedModels])].map((name) =>
      renderModelOverride(draft, name, capabilitiesByModel.get(name) ?? EMPTY_CAPABILITIES, levels),
    ),
    h(
      "div.add-model",
      h("input", {
        id: "new-model",
        type: "text",
        "aria-label": t("Model name or pattern"),
        placeholder: t("Model name or pattern"),
        spellcheck: "false",
        onkeydown,
      }),
      renderButton(t("Add a model"), addModel),
    ),
  ];
}

function renderModelOverride(draft, name, savedValues, levels) {
  const fields = Object.keys(EMPTY_CAPABILITIES).map((key) =>
    draft.bindField(["models", name, key], savedValues[key]),
  );
  const [images, efforts, maxOutput] = fields;
  const priceLabels = { input: t("Input price"), cached: t("Cached input price"), output: t("Output price") };
  const priceInputs = Object.entries(priceLabels).map(([key, label]) => {
    const field = draft.bindField(["models", name, "price", key], savedValues.price?.[key] ?? null);
    fields.push(field);
    return renderTextField(label, field, { inputmode: "decimal", placeholder: t("USD per million tokens") });
  });
  const defaultOption = ["null", t("catalogue default")];
  const resetModel = () => {
    draft.addedModels.delete(name);
    for (const field of fields) field.setValue(null);
  };
  const renderLevelCheckbox = ([value, label]) => {
    const onchange = ({ target }) =>
      efforts.setValue(
        levels.filter((level) => (level === value ? target.checked : efforts.value.includes(level))),
      );
    return h(
      "label",
      h("input", { type: "checkbox", checked: efforts.value.includes(value), onchange }),
      label,
    );
  };
  return h(
    "div.override",
    { key: name, role: "group", "aria-label": name },
    h("div.heading", h("code", name), renderButton(t("Reset"), resetModel)),
    h(
      "div.fields",
      renderJsonSelectField(t("Accepts images"), images, [
        defaultOption,
        ["true", t("yes")],
        ["false", t("no")],
      ]),
      renderSelectField(
        t("Effort levels"),
        {
          ...efforts,
          value: efforts.value ? "[]" : "null",
          setValue: (text) => efforts.setValue(JSON.parse(text)),
        },
        [defaultOption, ["[]", t("selected below")]],
      ),
      renderTextField(t("Maximum output tokens"), maxOutput, {
        inputmode: "numeric",
        placeholder: defaultOption[1],
      }),
      priceInputs,
    ),
    h("p.note.warning", draft.getWarning(["models", name])),
    efforts.value && h("div.levels", toOptions(levels).map(renderLevelCheckbox)),
  );
}

export function renderFieldNote({ id, error, warning }, hint) {
  const selector = error ? "p.note.error" : warning ? "p.note.warning" : "p.note";
  return h(selector, { id: `${id}-note` }, error || warning || hint);
}

export function renderField(label, field, hint, renderControl) {
  const { id, change, error } = field;
  return h(
    change ? "div.field.changed" : "div.field",
    h("label", { for: id }, label),
    renderControl({ id, "aria-invalid": Boolean(error) && "true", "aria-describedby": `${id}-note` }),
    renderFieldNote(field, hint),
  );
}
