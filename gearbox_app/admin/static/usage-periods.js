// Periods in the browser's local time, and the statistics for them.

import { fetchJson, sendRequest } from "./api.js";
import { formatDateTime } from "./format.js";
import { language } from "./i18n.js";

const DAY_SECONDS = 86400;
const { format: formatDay } = new Intl.DateTimeFormat(language, { month: "short", day: "numeric" });

/** Returns `{from, to}`: inclusive `YYYY-MM-DD` dates. `from` is empty for all time. */
export function resolvePeriod({ period, from, to }) {
  const today = formatIsoDate(new Date());
  if (isIsoDate(from) && isIsoDate(to)) return from <= to ? { from, to } : { from: to, to: from };
  if (period === "yesterday") return { from: addDays(today, -1), to: addDays(today, -1) };
  if (period === "week") return { from: addDays(today, -6), to: today };
  if (period === "month") return { from: `${today.slice(0, 8)}01`, to: today };
  return { from: period === "all" ? "" : today, to: today };
}

export async function fetchStats({ from, to }) {
  const query = new URLSearchParams({ until: parseIsoDate(addDays(to, 1)).toISOString() });
  if (from) query.set("since", parseIsoDate(from).toISOString());
  const timeZone = encodeURIComponent(Intl.DateTimeFormat().resolvedOptions().timeZone);
  const { status, body, error } = await sendRequest("GET", `stats?${query}&time_zone=${timeZone}`);
  // The server may lack the browser's time zone. It aligns the bars only, so the totals are the same.
  if (status === 400) return fetchJson(`stats?${query}`);
  if (error) throw new Error(error.message);
  return body;
}

/** Returns a bar for each bucket of the period, including the buckets without requests. */
export function buildBars({ since, until, series, bucket_seconds: width }) {
  // Rounding absorbs the hour by which a daylight saving transition shifts a bucket.
  const getIndex = (time) => Math.round((time - series[0].time) / width);
  const buckets = new Map(series.map((bucket) => [getIndex(bucket.time), bucket]));
  const firstIndex = Math.min(getIndex(since), 0);
  const lastIndex = Math.max(getIndex(until) - 1, ...buckets.keys());
  return Array.from({ length: lastIndex - firstIndex + 1 }, (_, offset) => {
    const time = series[0].time + (firstIndex + offset) * width;
    const label = width < DAY_SECONDS ? formatDateTime(time) : formatDay((time + DAY_SECONDS / 2) * 1000);
    return { label, totals: buckets.get(firstIndex + offset) };
  });
}

export function formatIsoDate(date) {
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 10);
}

export function isIsoDate(text) {
  return /^2\d{3}-\d\d-\d\d$/.test(text) && !Number.isNaN(parseIsoDate(text).getTime());
}

function parseIsoDate(text) {
  return new Date(`${text}T00:00`);
}

function addDays(isoDate, dayCount) {
  return new Date(Date.parse(isoDate) + dayCount * DAY_SECONDS * 1000).toISOString().slice(0, 10);
}
