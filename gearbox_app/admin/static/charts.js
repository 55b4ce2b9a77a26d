// Bar charts of tokens, cache hits and cost. The SVG stretches, so its labels are HTML elements.

import { h } from "./dom.js";
import { METRICS, formatCompact, formatCount, formatTotal, formatMoney, formatPercent } from "./format.js";
import { t } from "./i18n.js";

const MIN_BAR_COUNT = 12;

/** Each of `bars` is `{label, totals}`, without `totals` if its period had no requests. */
export function renderCharts(bars, total) {
  const tokenSeries = [
    { name: "cached", label: t("cached") },
    { name: "fresh", label: t("fresh") },
    { name: "output", label: t("output") },
  ];
  return [
    renderChart(t("Tokens"), formatTotal(total, "tokens", formatCompact), bars, tokenSeries, formatCompact),
    renderChart(
      t("Cache hits"),
      formatTotal(total, "hits", formatPercent),
      bars,
      [{ name: "hits" }],
      formatPercent,
      1,
    ),
    renderChart(
      t("Cost at list prices"),
      formatTotal(total, "cost", formatMoney),
      bars,
      [{ name: "cost" }],
      formatMoney,
    ),
  ];
}

export const getUsageHeaders = () => [t("Fresh"), t("Cached"), t("Output"), t("Cost")];

export function formatUsageCells(totals) {
  const tokens = ["fresh", "cached", "output"].map((metric) => formatTotal(totals, metric, formatCount));
  return [...tokens, formatTotal(totals, "cost", formatMoney)];
}

function renderChart(title, totalText, bars, series, format, fixedAxisMax) {
  const getValues = (totals) => series.map(({ name }) => METRICS[name].getValue(totals));
  const values = bars.map(({ totals }) => (totals ? getValues(totals) : []));
  const maxValue = Math.max(
    0,
    ...values.map((segmentValues) => segmentValues.reduce((sum, value) => sum + value, 0)),
  );
  const axisMax = fixedAxisMax ?? roundUp(maxValue);
  const width = Math.max(bars.length, MIN_BAR_COUNT);
  const isUnknown = (segmentValues) =>
    segmentValues.length > 0 && segmentValues.every((value) => value == null);

  const renderBar = (segmentValues, index) => {
    if (!segmentValues.length) return null;
    const x = index + 0.14;
    const { totals } = bars[index];
    const tooltipLines = series.map(
      ({ name, label }) => `${label ?? title} ${formatTotal(totals, name, format)}`,
    );
    let y = 100;
    const renderSegment = (name, height) => h(`rect.${name}`, { x, y: (y -= height), width: 0.72, height });
    const segments = isUnknown(segmentValues)
      ? renderSegment("missing", 100)
      : segmentValues.map(
          (value, seriesIndex) =>
            value > 0 && renderSegment(series[seriesIndex].name, (100 * value) / axisMax),
        );
    return h("g", h("title", [bars[index].label, ...tooltipLines].join("\n")), segments);
  };

  const legend = series.filter((entry) => entry.label);
  if (values.some(isUnknown)) legend.push({ name: "missing", label: t("unknown") });
  return h(
    "figure.chart",
    h(
      "figcaption",
      h("span", title),
      h(totalText === t("unknown") ? "strong.unknown" : "strong", totalText),
      h(
        "span.legend",
        legend.map(({ name, label }) => h(`span.${name}`, label)),
      ),
    ),
    h("div.y-axis", { "aria-hidden": "true" }, axisMax > 0 && [h("span", format(axisMax)), h("span", "0")]),
    h(
      "svg",
      {
        viewBox: `0 0 ${width} 100`,
        preserveAspectRatio: "none",
        role: "img",
        "aria-label": `${title}: ${totalText}`,
      },
      h("path.grid", { d: `M0 0H${width}M0 50H${width}M0 100H${width}` }),
      values.map(renderBar),
    ),
    h("div.x-axis", h("span", bars[0].label), bars.length >= MIN_BAR_COUNT && h("span", bars.at(-1).label)),
  );
}

function roundUp(value) {
  if (!value) return 0;
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 1.5, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value);
}
