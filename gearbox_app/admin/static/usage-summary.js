// Today's totals, beside the session list.

import { renderCharts } from "./charts.js";
import { renderMetrics } from "./components.js";
import { h } from "./dom.js";
import { formatCount } from "./format.js";
import { renderExcludedCalls } from "./session-card.js";
import { buildBars, fetchStats, resolvePeriod } from "./usage-periods.js";
import { t } from "./i18n.js";

let stats;

export async function loadUsage() {
  stats = await fetchStats(resolvePeriod({ period: "today" }));
}

export function hasTraffic() {
  return stats.total.requests > 0;
}

export function renderUsage() {
  return h(
    "section.usage",
    h("div.section-header", h("h2", t("Today")), h("a.hint", { href: "#usage" }, t("Other periods and export"))),
    h(
      "div.card",
      renderMetrics(listRequestMetrics(stats.total)),
      stats.series.length > 0 && renderCharts(buildBars(stats), stats.total),
      renderExcludedCalls(stats.total),
    ),
  );
}

export function listRequestMetrics(total) {
  return [
    [t("Requests"), formatCount(total.requests)],
    [t("Failed"), formatCount(total.failed)],
    [t("Stopped"), formatCount(total.stopped)],
    [t("Cache misses"), formatCount(total.cache_misses)],
    total.model_calls_avoided > 0 && [t("Model calls avoided"), formatCount(total.model_calls_avoided)],
  ];
}
