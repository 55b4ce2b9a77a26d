// One session's page: its card, its plans, its charts and its timeline.

import { fetchJson, sendRequest } from "./api.js";
import { renderSessionCard } from "./session-card.js";
import { loadCapture } from "./capture.js";
import { renderCharts } from "./charts.js";
import { h } from "./dom.js";
import { formatTime, formatCount, formatDuration } from "./format.js";
import { renderButton, renderMetrics, requestRender, renderTag } from "./components.js";
import { cacheSessionState } from "./session-controls.js";
import { isUnknownSession, renderDeleteButton, renderSessionNotFound } from "./session-deletion.js";
import { loadPins } from "./step-details.js";
import { renderTimeline } from "./timeline.js";
import { formatIdentifier, t } from "./i18n.js";

const PAGE_SIZE = 100;
const PLAN_RETURNED_PREFIX = "plan_returned:";

/** By session: `{state, records, isComplete}`, the newest record first. */
const histories = new Map();

export async function loadView(id) {
  const requestTime = performance.now();
  const [state, latestRecords] = await Promise.all([
    fetchJson(`sessions/${encodeURIComponent(id)}`),
    fetchJson(getRecordsPath(id)),
  ]);
  cacheSessionState(state, requestTime);
  const cachedHistory = histories.get(id);
  const overlapIndex =
    cachedHistory?.records.findIndex((record) => record.id === latestRecords.at(-1)?.id) ?? -1;
  const olderRecords = overlapIndex < 0 ? [] : cachedHistory.records.slice(overlapIndex + 1);
  const isComplete = latestRecords.length < PAGE_SIZE || (overlapIndex >= 0 && cachedHistory.isComplete);
  histories.set(id, { state, records: [...latestRecords, ...olderRecords], isComplete });
  await Promise.all([loadPins(id, histories.get(id).records), loadCapture(id)]);
}

export function renderView(health, id) {
  const { state, records, isComplete } = histories.get(id);
  if (isUnknownSession(state, records)) return renderSessionNotFound(id);
  const { metrics } = state;
  const modelRecords = records.filter((record) => record.model_calls).slice(0, PAGE_SIZE);
  const bars = modelRecords
    .toReversed()
    .map((record) => ({ label: formatTime(record.time), totals: record }));
  return h(
    "div.session-page",
    renderSessionCard(id, health, [
      [t("Model calls"), formatCount(metrics.model_calls)],
      [t("Tool calls"), formatCount(metrics.tool_calls)],
      [t("Wall time"), formatDuration(metrics.wall_seconds * 1000)],
      [t("Session"), h("code", id)],
    ]),
    h("div.session-actions", renderDeleteButton(state, () => location.replace("#"))),
    bars.length > 0 &&
      h(
        "section",
        h(
          "div.section-header",
          h("h2", t("Usage")),
          h("span.hint", t("One bar for each request to the model")),
        ),
        h("div.card.chart-row", renderCharts(bars, metrics)),
      ),
    renderPlans(metrics),
    h(
      "section.timeline",
      h("div.section-header", h("h2", t("Timeline")), h("span.hint", t("Newest first"))),
      records.length
        ? renderTimeline(state, records)
        : h("p.card.hint", t("No request of this session is on record.")),
      !isComplete && renderButton(t("Show more"), () => loadOlderRecords(id), { class: "load-more" }),
    ),
  );
}

function getRecordsPath(id, before = 0) {
  return `requests?${new URLSearchParams({ session: id, limit: PAGE_SIZE, before })}`;
}

async function loadOlderRecords(id) {
  const oldestId = histories.get(id).records.at(-1).id;
  const { body: olderRecords, error } = await sendRequest("GET", getRecordsPath(id, oldestId));
  const history = histories.get(id);
  if (error || history.records.at(-1).id !== oldestId) return;
  history.records.push(...olderRecords);
  history.isComplete = olderRecords.length < PAGE_SIZE;
  requestRender();
}

function renderPlans(metrics) {
  if (!metrics.plans_written && !metrics.planned_steps) return null;
  // The API omits a counter until its first increment.
  const formatCounter = (name) => formatCount(metrics[name] ?? 0);
  const returnCounters = Object.keys(metrics).filter((name) => name.startsWith(PLAN_RETURNED_PREFIX));
  const renderReturnTag = (name) =>
    renderTag(`${formatIdentifier(name.slice(PLAN_RETURNED_PREFIX.length))} × ${formatCounter(name)}`);
  return h(
    "section.plans",
    h("div.section-header", h("h2", t("Plans"))),
    h(
      "div.card",
      renderMetrics([
        [t("Model calls avoided"), formatCounter("planned_steps")],
        [t("Plans written"), formatCounter("plans_written")],
        [t("Steps confirmed by a result"), formatCounter("plan_steps_confirmed")],
        [t("Shadow: model agreed"), formatCounter("plan_shadow_agreed")],
        [t("Shadow: model disagreed"), formatCounter("plan_shadow_disagreed")],
      ]),
      returnCounters.length > 0 &&
        h("p.metadata", t("Returned to the model:"), returnCounters.map(renderReturnTag)),
    ),
  );
}
