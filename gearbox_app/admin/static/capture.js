// A session's request capture: its switch, and each captured request's differences and download.

import { sendRequest } from "./api.js";
import { renderButton, renderNotice, requestRefresh, requestRender } from "./components.js";
import { h } from "./dom.js";
import { t } from "./i18n.js";
import { renderSignIn } from "./sign-in.js";

/** The capture of the session on the page. `diffs` has the expanded comparisons, by capture ID. */
let capture = {};

export async function loadCapture(sessionId) {
  const path = `sessions/${encodeURIComponent(sessionId)}/capture`;
  if (capture.path !== path) capture = { path, enabled: false, requests: [], diffs: new Map() };
  const loadingCapture = capture;
  const { body, error } = await sendRequest("GET", path);
  if (error) return;
  Object.assign(loadingCapture, body);
  const { diffs } = loadingCapture;
  for (const id of diffs.keys()) if (!body.requests.some((entry) => entry.id === id)) diffs.delete(id);
}

export function renderCaptureSwitch() {
  const { enabled, requests, message, needsToken } = capture;
  const description = enabled
    ? t("Capture is on. Requests in memory: {0}. Stopping discards them.", requests.length)
    : t("Capture keeps this session's next requests in memory, to compare them with what Gearbox sent.");
  return h(
    "div.capture.card",
    h(
      "div.capture-switch",
      h("p.hint", description),
      renderButton(enabled ? t("Stop capture") : t("Start capture"), () =>
        sendCaptureRequest(enabled ? "DELETE" : "PUT").then(requestRefresh),
      ),
    ),
    renderNotice(message),
    needsToken && renderSignIn(t("Capture needs the token, because it shows whole prompts.")),
  );
}

export function renderCapturedRequest(record) {
  const entry = capture.requests.find(({ time }) => time === record.time);
  if (!entry) return null;
  if (entry.too_large) return h("p.captured-request.hint", t("The request was too large to capture."));
  const diff = capture.diffs.get(entry.id);
  return h(
    "div.captured-request",
    h(
      "p.metadata",
      renderButton(t("Compare"), () => toggleDiff(entry.id), { "aria-expanded": String(Boolean(diff)) }),
      diff && h("a", { href: `gearbox/api/${capture.path}/${entry.id}/request`, download: "" }, t("Download")),
    ),
    diff && renderDiff(diff),
  );
}

/** Resolves to the response's body, or to null after a failure, which the page then shows. */
async function sendCaptureRequest(method, suffix = "") {
  const sendingCapture = capture;
  const { status, body, error } = await sendRequest(method, capture.path + suffix);
  sendingCapture.needsToken = status === 401;
  sendingCapture.message = error && status !== 401 ? { variant: "danger", text: error.message } : null;
  if (error) document.querySelector(".capture")?.scrollIntoView({ block: "nearest" });
  return error ? null : body;
}

async function toggleDiff(id) {
  const { diffs } = capture;
  if (!diffs.delete(id)) {
    const diff = await sendCaptureRequest("GET", `/${id}`);
    if (diff) diffs.set(id, diff);
  }
  requestRender();
}

function renderDiff({ was_sent: wasSent, identical, changes, omitted_changes: omittedCount, command }) {
  const renderChange = ({ path, before, after }) =>
    h(
      "li",
      h("code", path),
      before != null && h("pre.diff-text.danger", h("b", t("Client:")), " ", before),
      after != null && h("pre.diff-text.success", h("b", t("Gearbox:")), " ", after.replace(/^\n+/, "")),
    );
  const summary = !wasSent
    ? t("No provider was called.")
    : identical
      ? t("The provider received the client's bytes unchanged.")
      : t("Differences between the client's request and the one sent: {0}", changes.length + omittedCount);
  return h(
    "div.request-diff",
    h("p", summary),
    h("ul", changes.map(renderChange)),
    omittedCount > 0 && h("p.hint", t("Differences not shown: {0}", omittedCount)),
    h("p.hint", t("To explain the download, run:")),
    h("pre.diff-text.neutral", command),
  );
}
