// The routes view: capabilities, learned instructions and learned overrides.

import { h } from "./dom.js";
import { formatDateTime } from "./format.js";
import { renderRouteHealth } from "./health.js";
import * as improve from "./improve.js";
import { renderMetrics, renderTable, renderTag } from "./components.js";
import { formatIdentifier, t, translateReason } from "./i18n.js";

const STATE_VARIANTS = { applied: "success", off: "neutral", unavailable: "danger" };

export const loadView = improve.loadStatuses;

export function renderView(health) {
  return [
    h("div.section-header", h("h2", t("Routes")), h("a.button", { href: "#route" }, t("Add a route"))),
    h(
      "div.stack",
      Object.entries(health.routes).map(([name, route]) => renderRouteCard(name, route, health)),
    ),
    h(
      "div.section-header",
      h("h2", t("Learned overrides")),
      h("span.hint", t("Features that a provider rejected, which Gearbox no longer sends.")),
    ),
    h("div.card.overrides", renderOverrides(health.lessons)),
    h(
      "footer",
      renderMetrics([
        [t("Version"), health.version],
        [t("Config file"), h("code", health.config)],
        [t("Data directory"), h("code", health.data_dir)],
      ]),
    ),
  ];
}

function renderRouteCard(name, route, health) {
  const renderCapability = ([stage, { state, reason, reason_code: reasonCode }]) =>
    h(
      "li",
      h("b", t(stage)),
      renderTag(t(state), STATE_VARIANTS[state]),
      h("span", translateReason(reason, reasonCode)),
    );
  return h(
    "article.card.route",
    { key: name, "aria-label": name },
    h(
      "div.metadata",
      h("h3", name),
      renderTag(route.provider),
      route.cooling && route.upstream.state === "failing" && renderTag(t("in cooldown"), "warning"),
    ),
    route.problem && h("p.notice.danger", translateReason(route.problem, route.problem_code)),
    renderMetrics([
      [t("Upstream"), [...new Set(Object.values(route.urls))].map((url) => h("code", url))],
      [t("Protocols"), Object.keys(route.urls).join(", ")],
      [t("Model"), route.model ?? t("set by the client")],
      [t("Key"), route.key_source ? h("code", route.key_source) : t("not configured")],
      route.match.length > 0 && [t("Model patterns"), route.match.join(", ")],
      route.fallback.length > 0 && [t("Fallback routes"), route.fallback.join(", ")],
    ]),
    h(
      "div.button-row",
      h("a.button", { href: `#route=${name}` }, t("Edit upstream")),
      h("a.button", { href: `#settings&route=${name}` }, t("Settings")),
    ),
    renderRouteHealth(name, route, health.alerts),
    h("ul.capabilities", Object.entries(route.capabilities).map(renderCapability)),
    improve.renderLearnedInstruction(name),
  );
}

function renderOverrides(overrides) {
  if (!overrides.length) return h("p.hint", t("None so far."));
  const formatOverride = (name, value) => {
    const label = formatIdentifier(name);
    return value === true ? label : `${label}: ${[value].flat().join(", ")}`;
  };
  const buildRow = ({ upstream, model, expires, ...fields }) => [
    [model, h("code", upstream)],
    Object.entries(fields).map((field) => renderTag(formatOverride(...field))),
    formatDateTime(expires),
  ];
  return renderTable(
    t("Learned overrides"),
    [t("Model"), t("Override"), t("Expires")],
    overrides.map(buildRow),
  );
}
