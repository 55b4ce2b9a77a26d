// A session's requests, by turn.

import { renderCacheMissTag, renderExcludedCalls, renderVerifiedTag } from "./session-card.js";
import { h } from "./dom.js";
import {
  formatTime,
  formatCompact,
  formatCount,
  formatDuration,
  formatTotal,
  formatDateTime,
  formatMoney,
} from "./format.js";
import { renderMetrics, renderTag } from "./components.js";
import { renderCapturedRequest, renderCaptureSwitch } from "./capture.js";
import { t, translateReason } from "./i18n.js";
import {
  renderAttempts,
  renderCacheMiss,
  renderEffortChange,
  renderMissIndex,
  renderTextChanges,
} from "./step-details.js";

const EXPANDED_TURN_COUNT = 3;

export function renderTimeline(state, records) {
  const turns = [...Map.groupBy(records, (record) => record.turn)];
  // The session keeps the totals of its latest turns only.
  const getTurnTotals = (turnNumber) =>
    turnNumber && state.turns[state.turns.length - 1 - (state.metrics.turns - turnNumber)];
  return h(
    "div.stack",
    renderCaptureSwitch(),
    renderMissIndex(records),
    turns.map(([turnNumber, requests], index) =>
      h(
        "details.card.turn",
        { key: turnNumber, open: index < EXPANDED_TURN_COUNT },
        h(
          "summary",
          h("h3", turnNumber ? t("Turn {0}", turnNumber) : t("Outside any turn")),
          renderTurnSummary(getTurnTotals(turnNumber)),
        ),
        h(
          "ol",
          requests.map((record) => renderRequest(record, records)),
        ),
        renderExcludedCalls(getTurnTotals(turnNumber) || {}),
      ),
    ),
  );
}

function renderTurnSummary(turn) {
  if (!turn) return null;
  const details = [
    formatDateTime(turn.started),
    formatDuration(turn.wall_seconds * 1000),
    t("steps: {0}", turn.steps),
    t("tool calls: {0}", turn.tool_calls),
    t("tokens: {0}", formatTotal(turn, "tokens", formatCompact)),
    t("cost: {0}", formatTotal(turn, "cost", formatMoney)),
  ];
  return h(
    "span.metadata",
    h("span", details.join(" · ")),
    turn.verified && renderVerifiedTag(),
    renderCacheMissTag(turn),
  );
}

function renderRequest(record, records) {
  const { applied, aside, cache_miss: miss } = record;
  const renderAppliedTag = ([stage, value]) =>
    (stage === "effort" && renderEffortChange(record)) || renderTag(`${t(stage)}: ${t(value)}`, "success");
  const renderSkippedStage = ([stage, message]) =>
    h("li", h("b", t(stage)), " ", translateReason(message, record.aside_codes?.[stage]));
  return h(
    `li.request.${record.outcome !== "ok" ? "danger" : miss ? "warning" : record.answered_by}`,
    { key: record.id, id: `request-${record.id}`, tabindex: -1 },
    h(
      "div",
      h(
        "p.metadata",
        record.step && h("b", t("Step {0}", record.step)),
        h("time", formatTime(record.time)),
        h("b", formatResponder(record)),
        record.purpose && record.purpose !== "main" && renderTag(t(record.purpose)),
        record.outcome !== "ok" &&
          renderTag([formatOutcome(record), record.status && ` (${record.status})`], "danger"),
        record.tool_results?.length > 0 && renderTag(t("tool results: {0}", record.tool_results.join(", "))),
        record.retries > 0 && renderTag(t("retries: {0}", record.retries), "warning"),
        record.refusals.map((cause) => renderTag(t("rejected: {0}", cause), "warning")),
        Object.entries(applied).map(renderAppliedTag),
      ),
      renderTextChanges(record),
      Object.keys(aside).length > 0 &&
        h(
          "details.request-details",
          h("summary", t("Skipped: {0}", formatStageNames(aside))),
          h("ul", Object.entries(aside).map(renderSkippedStage)),
        ),
      renderAttempts(record),
    ),
    renderMetrics([
      [t("Fresh"), formatTotal(record, "fresh", formatCount)],
      [t("Cached"), formatTotal(record, "cached", formatCount)],
      [t("Output"), formatTotal(record, "output", formatCount)],
      [t("Cost"), formatTotal(record, "cost", formatMoney)],
      [t("First byte"), formatDuration(record.first_byte_ms)],
      [t("Overhead"), formatDuration(record.overhead_ms)],
    ]),
    miss && renderCacheMiss(record, records),
    record.error && h("p.notice.danger", record.error),
    renderCapturedRequest(record),
  );
}

function formatStageNames(stages) {
  return Object.keys(stages)
    .map((stage) => t(stage))
    .join(t(", "));
}

function formatResponder({ answered_by: answeredBy, route, model }) {
  if (answeredBy === "plan") return t("Planned step, no model call");
  return answeredBy === "gearbox" ? t("Answered by Gearbox") : `${route} · ${model ?? t("unknown")}`;
}

function formatOutcome(record) {
  return { failed: t("failed"), cut: t("the provider disconnected"), left: t("the client disconnected") }[
    record.outcome
  ];
}
