// The usage page: totals for a period, by model, route and client.

import { renderCharts } from "./charts.js";
import { formatClientName } from "./client-names.js";
import { renderButton, renderMetrics } from "./components.js";
import { h } from "./dom.js";
import { formatCompact, formatCount, formatMoney, formatPercent, formatTotal } from "./format.js";
import { renderExcludedCalls } from "./session-card.js";
import { downloadCsv } from "./usage-csv.js";
import { buildBars, fetchStats, formatIsoDate, isIsoDate, resolvePeriod } from "./usage-periods.js";
import { listRequestMetrics } from "./usage-summary.js";
import { buildViewHash, getViewParameters } from "./view-parameters.js";
import { t } from "./i18n.js";

let stats, loadedPeriod;

export async function loadView() {
  const { hash } = location;
  const period = resolvePeriod(getViewParameters());
  const response = await fetchStats(period);
  if (hash !== location.hash && stats) return;
  stats = response;
  loadedPeriod = { ...period, from: period.from || formatIsoDate(new Date(stats.since * 1000)) };
}

export function renderView() {
  const { total, series, models, routes, clients, groups } = stats;
  const formatModel = (row) => [row.model ?? t("unknown"), h("span.hint", row.route)];
  return h(
    "div.usage-page",
    h(
      "div.section-header",
      h("h2", t("Usage")),
      total.requests > 0 && renderButton(t("Export CSV"), () => downloadCsv(groups, loadedPeriod)),
    ),
    renderPeriodControls(),
    total.requests
      ? [
          h(
            "section.card.usage-totals",
            renderMetrics([[t("Cost"), formatTotal(total, "cost", formatMoney)], ...listRequestMetrics(total)]),
            renderExcludedCalls(total),
            series.length > 0 && h("div.chart-row", renderCharts(buildBars(stats), total).toReversed()),
          ),
          renderBreakdown(t("By model"), models, formatModel),
          renderBreakdown(t("By route"), routes, (row) => row.route),
          renderBreakdown(t("By client"), clients, (row) => formatClientName(row.client)),
        ]
      : h("p.card.hint", t("There were no requests in this period.")),
  );
}

function renderPeriodControls() {
  const parameters = getViewParameters();
  const selectedPeriod = parameters.from ? null : (parameters.period ?? "today");
  const { from, to } = resolvePeriod(parameters);
  const dates = { from: from || loadedPeriod.from, to };
  const renderPreset = ([period, label]) =>
    h("a", { href: buildViewHash("usage", { period }), "aria-current": period === selectedPeriod && "true" }, label);
  const selectDate = (name, value) => {
    if (!isIsoDate(value)) return;
    const range = { ...dates, [name]: value };
    location.hash = buildViewHash("usage", range.from <= range.to ? range : { from: value, to: value });
  };
  const renderDateInput = (name, label) =>
    h(
      "label",
      h("span.hint", label),
      h("input", { type: "date", value: dates[name], onchange: (event) => selectDate(name, event.target.value) }),
    );
  const presets = {
    today: t("Today"),
    yesterday: t("Yesterday"),
    week: t("7 days"),
    month: t("This month"),
    all: t("All time"),
  };
  return h(
    "div.period-controls",
    h("nav", { "aria-label": t("Period") }, Object.entries(presets).map(renderPreset)),
    h("div.date-range", renderDateInput("from", t("First day")), renderDateInput("to", t("Last day"))),
  );
}

/** In a narrow window, the `detail` cells wrap below the name and the cost. */
function renderBreakdown(title, rows, formatName) {
  const details = [
    [t("Requests"), (row) => formatCount(row.requests)],
    [t("Failed"), (row) => formatCount(row.failed)],
    [t("Stopped"), (row) => formatCount(row.stopped)],
    [t("Tokens"), (row) => formatTotal(row, "tokens", formatCompact)],
    [t("Cache hits"), (row) => formatTotal(row, "hits", formatPercent)],
  ];
  const renderRow = (row) =>
    h(
      "tr",
      h("th", { scope: "row" }, formatName(row)),
      h("td.amount", formatTotal(row, "cost", formatMoney)),
      details.map(([label, formatValue]) => h("td.detail", { "data-label": label }, formatValue(row))),
    );
  return h(
    "section.card.breakdown",
    h(
      "table",
      { "aria-label": title },
      h(
        "thead",
        h(
          "tr",
          h("th", { scope: "col" }, title),
          h("th", { scope: "col" }, t("Cost")),
          details.map(([label]) => h("th.detail", { scope: "col" }, label)),
        ),
      ),
      h("tbody", rows.toSorted((left, right) => (right.cost ?? 0) - (left.cost ?? 0)).map(renderRow)),
    ),
  );
}
