// Components that several views share.

import { h } from "./dom.js";
import { t } from "./i18n.js";

export function renderMetrics(pairs) {
  const renderMetric = ([label, value]) =>
    h("div", h("dt", label), h(value === t("unknown") ? "dd.unknown" : "dd", value));
  return h("dl.metrics", pairs.filter(Boolean).map(renderMetric));
}

/** `variant` is `neutral`, `success`, `warning` or `danger`. */
export function renderTag(text, variant = "neutral") {
  return h(`span.tag.${variant}`, text);
}

export function renderTable(label, headers, rows) {
  const renderRow = ([first, ...rest]) =>
    h(
      "tr",
      h("th", { scope: "row" }, first),
      rest.map((cell) => h("td", cell)),
    );
  return h(
    "div.scroll-container",
    { tabindex: 0, role: "group", "aria-label": label },
    h(
      "table",
      h(
        "thead",
        h(
          "tr",
          headers.map((name) => h("th", { scope: "col" }, name)),
        ),
      ),
      h("tbody", rows.map(renderRow)),
    ),
  );
}

/** `options` are pairs of a value and its label. */
export function renderSelect(props, options, onSelect) {
  const onchange = (event) => onSelect(event.target.value);
  return h(
    "select",
    { ...props, onchange },
    options.map(([value, label]) => h("option", { value }, label)),
  );
}

export function toOptions(values) {
  return values.map((value) => [value, t(value)]);
}

export function renderButton(label, onclick, props) {
  return h("button", { type: "button", onclick, ...props }, label);
}

/** Rendered even without `message`, because screen readers announce changes only in existing live regions. */
export function renderNotice(message) {
  return h("div.status", { role: "status" }, message && h(`p.notice.${message.variant}`, message.text));
}

/** Polls the server, then renders the page. */
export function requestRefresh() {
  dispatchEvent(new Event("refresh"));
}

export function requestRender() {
  dispatchEvent(new Event("render"));
}
