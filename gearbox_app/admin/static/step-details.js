// The parts of a timeline step that explain it: changed text and effort, attempts, and cache misses.

import { sendRequest } from "./api.js";
import { renderButton, renderTag } from "./components.js";
import { h } from "./dom.js";
import { formatCount, formatDuration, formatMoney } from "./format.js";
import { formatCause } from "./health.js";
import { formatIdentifier, t } from "./i18n.js";

/** The pinned text of one session by ID. A pin that the session no longer has is null. */
let pinCache = { sessionId: null, texts: new Map() };

/** Fetches the pins only if `records` name one that is not loaded. */
export async function loadPins(sessionId, records) {
  if (pinCache.sessionId !== sessionId) pinCache = { sessionId, texts: new Map() };
  const { texts } = pinCache;
  const ids = records.flatMap((record) => record.text_changes ?? []).map((change) => change.pin);
  if (ids.every((id) => texts.has(id))) return;
  const { body, error } = await sendRequest("GET", `sessions/${encodeURIComponent(sessionId)}/pins`);
  if (!error) for (const id of ids) texts.set(id, body[id] ?? null);
}

export function renderEffortChange({ client_effort: clientEffort, effort, applied }) {
  if (!applied.effort || !effort || clientEffort === undefined) return null;
  const [before, after] = [clientEffort ?? "default", effort.replace(/^client:/, "")];
  return renderTag(t("effort: {0} → {1}", t(before), t(after)), "success");
}

export function renderTextChanges({ text_changes: changes = [] }) {
  const slots = [...new Set(changes.map(({ slot }) => formatIdentifier(slot)))];
  return (
    changes.length > 0 &&
    h(
      "details.text-changes.request-details",
      h("summary", t("Text changed: {0}", slots.join(t(", ")))),
      h("ul", changes.map(renderTextChange)),
    )
  );
}

function renderTextChange({ change, slot, message, pin }) {
  const pinned = pinCache.texts.get(pin);
  const location = message == null ? t("the system prompt") : t("message {0}", message);
  const action = change === "erased" ? t("Removed from {0}", location) : t("Added to {0}", location);
  return h(
    "li",
    h("b", formatIdentifier(slot)),
    " · ",
    action,
    pinned?.withdrawn_text && [
      h("pre.diff-text.danger", h("b", t("Withdrawn:")), " ", pinned.withdrawn_text),
    ],
    pinned
      ? h("pre.diff-text.success", pinned.text)
      : h("p", t("The session no longer stores this text.")),
  );
}

export function renderAttempts({ attempts }) {
  return (
    attempts?.length > 0 &&
    h(
      "details.attempts.request-details",
      h("summary", t("Attempts: {0}", attempts.length)),
      h("ul", attempts.map(renderAttempt)),
    )
  );
}

function renderAttempt(attempt) {
  const { route, model, key, status, cause, billable, cost, duration_ms: milliseconds } = attempt;
  const details = [
    model,
    key && h("code", key),
    cause ? formatCause(attempt) : `HTTP ${status}`,
    formatDuration(milliseconds),
    billable && t("cost: {0}", formatMoney(cost)),
  ];
  return h("li", h("b", route), ...details.filter(Boolean).flatMap((detail) => [" · ", detail]));
}

export function renderMissIndex(records) {
  const missedRecords = records.filter((record) => record.cache_miss && record.step).toReversed();
  return (
    missedRecords.length > 0 &&
    h("p.miss-index.metadata", t("Cache misses"), missedRecords.map(renderStepButton))
  );
}

/** `records` are the session's loaded records, the newest first. */
export function renderCacheMiss(record, records) {
  const { where, cause, tokens, cost } = record.cache_miss;
  const [part, index] = where.split(" ");
  const earlierSteps = records.filter((other) => other.id < record.id && other.step && other.outcome === "ok");
  const origin = part === "message" && findFirstStep(earlierSteps, Number(index));
  const causeText = {
    client: t("The client made this change."),
    user: t("This follows from your change of a setting."),
    fallback: t("A fallback route took over."),
    refusal: t("The provider rejected the earlier form of the request."),
  }[cause];
  const sentences = [
    describeMiss(part, index),
    causeText,
    t("Tokens billed again: {0}. Extra cost: {1}.", formatCount(tokens), formatMoney(cost)),
  ];
  return h(
    "p.cache-miss.notice.warning",
    h("b", t("Cache miss.")),
    " ",
    sentences.filter(Boolean).join(" "),
    origin && [" ", t("The message was first sent in:"), " ", renderStepButton(origin)],
  );
}

function describeMiss(part, index) {
  return {
    upstream: t("The request went to another model or provider, which has no cache of this conversation."),
    effort: t("The effort changed, and the provider caches each effort separately."),
    tools: t("The tool list changed, so everything after it was read again."),
    system: t("The system prompt changed, so everything after it was read again."),
    message: t("Message {0} of the history changed, so everything after it was read again.", index),
    messages: t("An earlier message changed, so everything after it was read again."),
    prefix: t("The request extended the last one, but the provider reported no cached tokens."),
  }[part];
}

/** The search stops where the history was longer, because a compaction or a rewind renumbers messages. */
function findFirstStep(earlierSteps, messageIndex) {
  let origin = null;
  for (const record of earlierSteps) {
    if (!(record.message_count > messageIndex) || record.message_count > origin?.message_count) return origin;
    origin = record;
  }
  // The first step may be among the records that are not loaded.
  return origin?.step === 1 ? origin : null;
}

function renderStepButton(record) {
  const showStep = () => {
    const element = document.getElementById(`request-${record.id}`);
    element.closest("details").open = true;
    element.focus();
    element.scrollIntoView({ block: "center" });
  };
  return renderButton(t("Step {0}", record.step), showStep, { class: "step-link", key: record.id });
}
