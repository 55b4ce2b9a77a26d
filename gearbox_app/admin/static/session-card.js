// The card that shows one session's metadata, controls and totals.

import { h } from "./dom.js";
import {
  formatRelativeTime,
  formatCompact,
  formatCount,
  formatTotal,
  formatMoney,
  formatPercent,
} from "./format.js";
import { renderMetrics, renderTag } from "./components.js";
import { renderSessionControls, getSessionState } from "./session-controls.js";
import { renderSessionFailure } from "./health.js";
import { t } from "./i18n.js";

const ACTIVE_SECONDS = 120;

export function renderSessionLink(id, text) {
  return h("a", { href: `#${new URLSearchParams({ session: id })}` }, text);
}

/** With `extraMetrics`, the card is the header of the session's page. */
export function renderSessionCard(id, health, extraMetrics) {
  const {
    title,
    route,
    model,
    updated,
    parent,
    is_subagent: isSubagent,
    intent,
    effort_sent: effortSent,
    metrics,
  } = getSessionState(id);
  const name = title || id;
  const relation = isSubagent ? t("subagent of another session") : t("branched from another session");
  const isActive = Date.now() / 1000 - updated < ACTIVE_SECONDS;
  return h(
    "article.card.session",
    { key: id, "aria-label": name },
    h(
      "div.heading",
      extraMetrics ? h("h2", name) : h("h3", renderSessionLink(id, name)),
      h(
        isActive ? "span.timestamp.active" : "span.timestamp",
        updated ? formatRelativeTime(updated) : t("no request yet"),
      ),
    ),
    h(
      "p.metadata",
      route && h("span", [route, model].filter(Boolean).join(" · ")),
      effortSent && renderTag(t("effort sent: {0}", t(effortSent))),
      intent && renderTag(t("intent: {0}", t(intent))),
      parent && renderTag(renderSessionLink(parent, relation)),
      metrics.verified && renderVerifiedTag(),
      renderCacheMissTag(metrics),
    ),
    renderSessionFailure(id, health),
    renderSessionControls(id, health),
    renderMetrics([
      [t("Turns"), formatCount(metrics.turns)],
      [t("Steps"), formatCount(metrics.steps)],
      [t("Tokens"), formatTotal(metrics, "tokens", formatCompact)],
      [t("Cache hits"), formatTotal(metrics, "hits", formatPercent)],
      [t("Cost"), formatTotal(metrics, "cost", formatMoney)],
      metrics.planned_steps > 0 && [t("Model calls avoided"), formatCount(metrics.planned_steps)],
      ...(extraMetrics ?? []),
    ]),
    renderExcludedCalls(metrics),
  );
}

export function renderVerifiedTag() {
  const title = t("A test, build, lint or type check was run. Its result is not known.");
  return renderTag(h("span", { title }, t("check run")), "success");
}

export function renderCacheMissTag({ cache_misses: missCount }) {
  return missCount > 0 && renderTag(t("cache misses: {0}", missCount), "warning");
}

export function renderExcludedCalls(totals) {
  const { unpriced_calls: unpricedCount, calls_without_usage: missingUsageCount } = totals;
  const missingCachedCount = totals.cached_tokens == null ? 0 : totals.calls_without_cached_tokens;
  return [
    unpricedCount > 0 && t("Unpriced model calls, which the cost excludes: {0}", formatCount(unpricedCount)),
    missingUsageCount > 0 && t("Model calls with missing token counts: {0}", formatCount(missingUsageCount)),
    missingCachedCount > missingUsageCount &&
      t("Model calls with no cached token count: {0}", formatCount(missingCachedCount)),
  ].map((text) => text && h("p.hint", text));
}
