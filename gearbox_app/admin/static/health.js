// The health of upstreams, keys, readers and sessions.

import { renderMetrics, renderTag } from "./components.js";
import { h } from "./dom.js";
import { formatDateTime, formatDuration, formatMoney, formatPercent } from "./format.js";
import { formatIdentifier, t, translateReason } from "./i18n.js";

/** The header's text, or null if nothing needs attention. */
export function getAttentionText({ status, alerts = [] }) {
  const kinds = new Set(alerts.map((alert) => alert.kind));
  if (kinds.has("outage")) return t("Provider outage");
  if (kinds.has("budget")) return t("Blocked by a budget");
  if (kinds.has("failover")) return t("Using a fallback");
  return status !== "ok" || kinds.size ? t("Needs attention") : null;
}

export function renderRouteHealth(name, route, alerts) {
  // The route card shows a config problem itself.
  const routeAlerts = alerts.filter((alert) => alert.route === name && alert.kind !== "config");
  return h(
    "section.route-health",
    routeAlerts.map((alert) => h("p.notice.warning", translateReason(alert.message, alert.message_code))),
    h(
      "ul",
      renderCallHealth(t("Upstream"), route.upstream),
      route.keys.map((key) => renderCallHealth([t("Key"), " ", h("code", key.label)], key.health, key)),
      route.reader && renderCallHealth(t("Image reader"), route.reader),
      route.budget && renderBudget(route.budget),
    ),
  );
}

export function renderSessionFailure(id, health) {
  const failure = health.failing_sessions?.[id];
  return (
    failure &&
    h(
      "p.session-failure.notice.danger",
      h("b", t("The last request failed on route {0}.", failure.route)),
      " ",
      formatFailure(failure),
    )
  );
}

export function formatCause({ status, cause }) {
  const description = {
    unreachable: t("could not connect"),
    disconnected: t("the provider disconnected"),
    cut: t("the reply was truncated"),
    timeout: t("timed out"),
    left: t("the client disconnected"),
    error_in_reply: t("error inside the reply"),
    discarded: t("the reply was not usable"),
    other: "",
  }[cause ?? "other"];
  return [status >= 300 && `HTTP ${status}`, description ?? t("rejected: {0}", formatIdentifier(cause))]
    .filter(Boolean)
    .join(" · ");
}

function formatFailure(failure) {
  return [formatCause(failure), failure.message].filter(Boolean).join(" · ");
}

function renderCallHealth(label, health, key) {
  const { state, last_success: lastSuccess, last_failure: failure, calls } = health;
  const [text, variant] = {
    ok: [t("working"), "success"],
    failing: [t("failing"), "danger"],
    unknown: [t("no recent calls"), "neutral"],
  }[state];
  return h(
    "li",
    h(
      "p.metadata",
      h("b", label),
      key?.state === "missing" ? renderTag(t("not configured"), "danger") : renderTag(text, variant),
      key?.cooldown_until && renderTag(t("paused until {0}", formatDateTime(key.cooldown_until)), "warning"),
    ),
    (lastSuccess || failure) &&
      renderMetrics([
        [t("Last success"), lastSuccess ? formatDateTime(lastSuccess) : t("none recorded")],
        calls > 0 && [t("Error rate"), t("{0} (calls: {1})", formatPercent(health.error_rate), calls)],
        [t("First byte"), formatDuration(health.first_byte_ms)],
      ]),
    failure &&
      h(
        state === "failing" ? "p.notice.danger" : "p.hint",
        t("Last failure, {0}: {1}", formatDateTime(failure.time), formatFailure(failure)),
      ),
  );
}

function renderBudget({ daily_usd: dailyLimit, session_usd: sessionLimit, charged_today_usd: charged }) {
  return h(
    "li",
    h("p.metadata", h("b", t("Budget"))),
    renderMetrics([
      [t("Charged today"), formatMoney(charged)],
      dailyLimit != null && [t("Daily limit"), formatMoney(dailyLimit)],
      sessionLimit != null && [t("Limit for each session"), formatMoney(sessionLimit)],
    ]),
  );
}
