// Formats numbers and times for display. An unknown value is never shown as 0.

import { language, t } from "./i18n.js";

const withUnknown = (format) => (value) => (value == null ? t("unknown") : format(value));
const createNumberFormatter = (options) => new Intl.NumberFormat(language, options).format;
const createDateFormatter = (options) => {
  const { format } = new Intl.DateTimeFormat(language, { hourCycle: "h23", ...options });
  return withUnknown((seconds) => format(seconds * 1000));
};

const USD = { style: "currency", currency: "USD", currencyDisplay: "narrowSymbol" };
const formatCents = createNumberFormatter(USD);
const formatSubCents = createNumberFormatter({ ...USD, maximumSignificantDigits: 2 });
const formatRounded = createNumberFormatter({ maximumSignificantDigits: 3 });
const relativeTimeFormat = new Intl.RelativeTimeFormat(language, { style: "short" });

export const formatCount = withUnknown(createNumberFormatter({}));
export const formatCompact = withUnknown(
  createNumberFormatter({ notation: "compact", maximumSignificantDigits: 3 }),
);
export const formatPercent = withUnknown(
  createNumberFormatter({ style: "percent", maximumFractionDigits: 1 }),
);
export const formatMoney = withUnknown((dollars) =>
  dollars && dollars < 0.1 ? formatSubCents(dollars) : formatCents(dollars),
);
export const formatTime = createDateFormatter({ timeStyle: "medium" });
export const formatDateTime = createDateFormatter({
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
});

export const formatDuration = withUnknown((ms) => {
  if (ms < 1000) return t("{0} ms", formatRounded(ms));
  return ms < 120_000 ? t("{0} s", formatRounded(ms / 1000)) : t("{0} min", formatRounded(ms / 60_000));
});

export const formatRelativeTime = withUnknown((time) => {
  const seconds = Date.now() / 1000 - time;
  const [unit, unitSeconds] =
    Object.entries({ day: 86400, hour: 3600, minute: 60 }).find(([, length]) => seconds >= length) ?? [];
  return unit ? relativeTimeFormat.format(-Math.floor(seconds / unitSeconds), unit) : t("just now");
});

export function sumTokens({ fresh_tokens: fresh, cached_tokens: cached, output_tokens: output }) {
  return (fresh ?? cached ?? output) == null ? null : (fresh ?? 0) + (cached ?? 0) + (output ?? 0);
}

/** The share of input tokens that came from the provider's cache. */
export function getCacheHitRate({ fresh_tokens: fresh, cached_tokens: cached }) {
  return fresh == null || cached == null || !(fresh + cached) ? null : cached / (fresh + cached);
}

/** For each metric, how to read it from a totals object, and the counter of the calls that it excludes. */
export const METRICS = {
  fresh: { getValue: (totals) => totals.fresh_tokens, counter: "calls_without_usage" },
  cached: { getValue: (totals) => totals.cached_tokens, counter: "calls_without_cached_tokens" },
  output: { getValue: (totals) => totals.output_tokens, counter: "calls_without_usage" },
  tokens: { getValue: sumTokens, counter: "calls_without_usage" },
  hits: { getValue: getCacheHitRate, counter: "calls_without_cached_tokens" },
  cost: { getValue: (totals) => totals.cost, counter: "unpriced_calls" },
};

/** Formats one of `METRICS`, marked as partial if it excludes model calls. */
export function formatTotal(totals, metric, format) {
  const { getValue, counter } = METRICS[metric];
  const value = getValue(totals);
  return value != null && totals[counter] > 0 ? t("{0} (partial)", format(value)) : format(value);
}
