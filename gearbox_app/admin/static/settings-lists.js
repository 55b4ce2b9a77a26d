// The settings that are ordered lists: fallbacks, model patterns, rules and prompt sections.

import { renderButton, renderSelect, toOptions } from "./components.js";
import { h } from "./dom.js";
import { t } from "./i18n.js";
import {
  renderField,
  renderFieldNote,
  renderJsonSelectField,
  renderSelectField,
  renderTextField,
} from "./settings-fields.js";

const PURPOSES = ["main", "title", "compaction", "classifier", "auxiliary", "side"];
const CLIENTS = ["dsh", "claude", "codex", "opencode", "pi", "qwen", "other"];
const DEFAULT_SECTION_ORDER = 100;

const toPairs = (values) => values.map((value) => [value, value]);

export function renderFallbacks(field, otherRoutes) {
  const newItem = otherRoutes.find((name) => !field.value.includes(name));
  return renderList(field, t("Add a fallback"), newItem, (value, setValue, index) =>
    renderSelect(
      { value, "aria-label": t("Fallback {0}", index + 1) },
      toPairs([...new Set([...otherRoutes, value])]),
      setValue,
    ),
  );
}

export function renderPatterns(field) {
  return renderList(field, t("Add a pattern"), "", (value, setValue, index) =>
    h("input", {
      type: "text",
      value,
      required: true,
      placeholder: "glm-*",
      "aria-label": t("Pattern {0}", index + 1),
      oninput: (event) => setValue(event.target.value),
    }),
  );
}

export function renderRules(field, otherRoutes) {
  const newItem = otherRoutes[0] && { when: { purpose: "title" }, route: otherRoutes[0] };
  return renderList(field, t("Add a rule"), newItem, (rule, setRule, index) => {
    const id = `rule-${index}`;
    const bindCondition = (name) => bindProperty(id, rule.when, (when) => setRule({ ...rule, when }), name);
    const renderCondition = (label, name, options) =>
      renderJsonSelectField(
        label,
        bindCondition(name),
        [[null, t("any")], ...options].map(([value, text]) => [JSON.stringify(value), text]),
      );
    return h(
      "div.fields",
      { role: "group", "aria-label": t("Rule {0}", index + 1) },
      renderCondition(t("Request purpose"), "purpose", toOptions(PURPOSES)),
      renderCondition(t("From a subagent"), "subagent", [
        [true, t("yes")],
        [false, t("no")],
      ]),
      renderCondition(t("From the client"), "client", toPairs(CLIENTS)),
      renderTextField(t("Minimum input tokens"), bindCondition("min_input_tokens"), {
        inputmode: "numeric",
        placeholder: t("any"),
      }),
      renderTextField(t("Hosted tool"), bindCondition("server_tool"), { placeholder: t("any") }),
      renderSelectField(
        t("Send to"),
        bindProperty(id, rule, setRule, "route"),
        toPairs([...new Set([...otherRoutes, rule.route])]),
      ),
    );
  });
}

export function renderSections(field) {
  const newItem = { name: "", text: "", order: DEFAULT_SECTION_ORDER };
  return renderList(field, t("Add a section"), newItem, (section, setSection, index) => {
    const bindField = (name) => bindProperty(`section-${index}`, section, setSection, name);
    // The server finds a section's file by the section's name.
    const [text, isFromFile] = [bindField("text"), !("text" in section)];
    const oninput = (event) => text.setValue(event.target.value);
    return h(
      "div.fields.prompt-section",
      { role: "group", "aria-label": t("Section {0}", index + 1) },
      renderTextField(t("Name"), bindField("name"), { required: true, readonly: isFromFile }),
      renderTextField(t("Order"), bindField("order"), { inputmode: "numeric" }),
      isFromFile
        ? h("p.note", t("The text is in a file that the config names."))
        : renderField(t("Text"), text, null, (props) =>
            h("textarea", { ...props, rows: 4, value: text.value, oninput }),
          ),
    );
  });
}

/** Binds one property of a list item. Null removes the property. */
function bindProperty(idPrefix, item, setItem, name) {
  const setValue = (value) =>
    setItem(
      Object.fromEntries(Object.entries({ ...item, [name]: value }).filter((entry) => entry[1] !== null)),
    );
  return { id: `${idPrefix}-${name}`, value: item[name] ?? null, setValue };
}

/** `newItem` is undefined if no route is left to add. */
function renderList(field, addLabel, newItem, renderItem) {
  const { value: items, setValue: setItems } = field;
  const renderRow = (item, index) =>
    h(
      "li",
      renderItem(item, (value) => setItems(items.with(index, value)), index),
      h(
        "div.button-row",
        index > 0 &&
          renderButton(t("Move up"), () => setItems(items.toSpliced(index - 1, 2, item, items[index - 1]))),
        renderButton(t("Remove"), () => setItems(items.toSpliced(index, 1))),
      ),
    );
  return h(
    "div.list-field",
    { tabindex: -1, "aria-invalid": Boolean(field.error) && "true" },
    h("ol", items.map(renderRow)),
    renderFieldNote(field),
    newItem === undefined
      ? h("a.hint", { href: "#route" }, t("Add another route first"))
      : renderButton(addLabel, () => setItems([...items, newItem])),
  );
}
