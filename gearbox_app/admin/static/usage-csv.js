// Exports usage as CSV, with one row for each route, model and client.

import { h } from "./dom.js";

const COLUMNS = [
  "from", "to", "route", "model", "client", "cost", "unpriced_calls", "requests", "failed", "stopped",
  "model_calls", "model_calls_avoided", "cache_misses", "fresh_tokens", "cached_tokens", "output_tokens",
  "calls_without_usage", "calls_without_cached_tokens",
];
// Without it, Excel decodes the file in the system's code page.
const BYTE_ORDER_MARK = "\ufeff";

export function downloadCsv(groups, period) {
  const rows = groups.map((group) => COLUMNS.map((name) => formatCell(group[name] ?? period[name])));
  const text = [COLUMNS, ...rows].map((row) => `${row.join(",")}\r\n`).join("");
  const href = URL.createObjectURL(new Blob([BYTE_ORDER_MARK, text], { type: "text/csv" }));
  h("a", { href, download: `gearbox-usage-${period.from}-${period.to}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** An unknown value is empty. */
function formatCell(value) {
  if (typeof value !== "string") return value == null ? "" : String(Number(value.toFixed(10)));
  // A client selects the model's name, and a spreadsheet evaluates a cell that starts like a formula.
  // In some locales a spreadsheet also starts a cell after a semicolon, even inside these quotes.
  const escaped = value.replace(/(^|[;\t\r\n])(?=[\s"]*[=+\-@＝＋－＠])/g, "$1'");
  return `"${escaped.replaceAll('"', '""')}"`;
}
