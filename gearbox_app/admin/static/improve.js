// A route's learned instruction, its current run and its run history.

import { sendRequest } from "./api.js";
import { formatUsageCells, getUsageHeaders } from "./charts.js";
import { h } from "./dom.js";
import { formatCount, formatDateTime, formatMoney, formatPercent } from "./format.js";
import {
  renderButton,
  renderMetrics,
  renderNotice,
  requestRender,
  renderTable,
  renderTag,
} from "./components.js";
import { renderStartForm } from "./improve-start.js";
import { t, translateReason } from "./i18n.js";

const STATUS_VARIANTS = {
  activated: "success",
  running: "warning",
  failed: "danger",
  "over-budget": "danger",
};

let statuses = new Map();
let runDefaults = new Map();
let loadError = null;
const messages = new Map();
const pendingRoutes = new Set();

/** Never throws, because a corrupt history file must not hide the routes. */
export async function loadStatuses() {
  const { body, error, status } = await sendRequest("GET", "improve");
  if (!error) {
    for (const [route, { runs }] of Object.entries(body.routes))
      // An action's error no longer applies after a run has started or changed its status.
      if (getRunState(runs) !== getRunState(statuses.get(route)?.runs ?? [])) messages.delete(route);
    statuses = new Map(Object.entries(body.routes));
    runDefaults = new Map(Object.entries(body.run_defaults));
  }
  loadError = error && status ? { variant: "danger", text: error.message } : null;
}

function getRunState(runs) {
  return runs.map((run) => run.status).join();
}

export function renderLearnedInstruction(route) {
  const { active = [], running, runs = [], error } = statuses.get(route) ?? {};
  const renderActionButton = (label, name, confirmationText) =>
    renderButton(label, () => !pendingRoutes.has(route) && confirm(confirmationText) && runAction(route, name), {
      key: name,
      "aria-disabled": String(pendingRoutes.has(route)),
    });
  const historyError = error ? { variant: "danger", text: error } : loadError;
  const startRun = (values) => runAction(route, "start", values);
  return h(
    "section.learned",
    h("h4", t("Learned instruction")),
    active.map(renderInstruction),
    !active.length && !historyError && h("p.hint", t("None is active.")),
    !running &&
      !historyError &&
      runDefaults.has(route) &&
      renderStartForm(route, runDefaults.get(route), pendingRoutes.has(route), startRun),
    running && renderProgress(running),
    running &&
      renderActionButton(
        t("Cancel the run"),
        "cancel",
        t("Cancel this run? Its cost so far is not refunded."),
      ),
    !running &&
      active.length > 0 &&
      renderActionButton(t("Roll back"), "rollback", t("Roll back the newest learned instruction?")),
    renderNotice(historyError ?? messages.get(route)),
    runs.map(renderRun),
  );
}

/** Resolves to whether the action succeeded. */
async function runAction(route, name, requestBody) {
  if (pendingRoutes.has(route)) return false;
  messages.delete(route);
  pendingRoutes.add(route);
  requestRender();
  const { body, error } = await sendRequest("POST", `improve/${encodeURIComponent(route)}/${name}`, requestBody);
  if (!error) statuses.set(route, body);
  messages.set(route, error && { variant: "danger", text: error.message });
  pendingRoutes.delete(route);
  requestRender();
  return !error;
}

function renderInstruction({ text, run, since, binding }) {
  const scope = t(
    "From run {0}, since {1}, for {2} at effort {3}",
    run,
    formatDateTime(since),
    binding.model,
    binding.effort,
  );
  return h("figure.active", h("blockquote", text), h("figcaption.hint", scope));
}

function renderProgress(run) {
  const { id, phase, episodes, most_episodes: maxEpisodes } = run;
  const text = t(
    "Run {0}, {1}: {2} of at most {3} episodes",
    id,
    t(phase ?? "starting"),
    episodes,
    maxEpisodes,
  );
  return h(
    "p.progress",
    h("progress", { max: maxEpisodes || 1, value: episodes, "aria-label": text }),
    `${text} · ${formatCharge(run)}`,
  );
}

/** Unpriced calls are charged against the budget at an upper bound. */
function formatCharge({ charged, budget, phases }) {
  const isEstimate = Object.values(phases).some(({ spend }) => spend.cost === null);
  const text = t("{0} of {1}", formatMoney(charged), formatMoney(budget));
  return isEstimate ? t("{0} (estimated for unpriced calls)", text) : text;
}

function renderRun(run) {
  const buildPhaseRow = ([name, { episodes, charged, spend }]) => [
    t(name),
    formatCount(episodes),
    formatCount(spend.model_calls),
    ...formatUsageCells(spend),
    formatMoney(charged),
  ];
  const headers = [t("Phase"), t("Episodes"), t("Model calls"), ...getUsageHeaders(), t("Charged")];
  const { test, binding, split } = run;
  const renderQuote = (label, text) =>
    text && h("figure", h("figcaption.hint", label), h("blockquote", text));
  return h(
    "details.run",
    { key: run.id },
    h(
      "summary",
      h(
        "span.metadata",
        h("b", t("Run {0}", run.id)),
        renderTag(t(run.status), STATUS_VARIANTS[run.status]),
        h("span", formatDateTime(run.started)),
        run.reason && h("span", translateReason(run.reason, run.reason_code)),
      ),
    ),
    renderMetrics([
      [t("Started by"), t(run.trigger)],
      binding && [t("Model"), `${binding.model} · ${binding.effort}`],
      [t("Charged"), formatCharge(run)],
      split && [t("Seed"), String(split.seed)],
      run.rolled_back && [t("Rolled back"), formatDateTime(run.rolled_back)],
      test && [t("Test tasks"), formatCount(test.tasks)],
      test && [t("Change in pass rate"), formatInterval(test.pass_rate)],
      test && [t("Cost relative to the incumbent"), formatInterval(test.cost)],
      test && [t("Confidence"), formatPercent(test.confidence)],
    ]),
    renderQuote(t("Incumbent"), run.incumbent),
    run.proposals.filter((text) => text !== run.candidate).map((text) => renderQuote(t("Proposed"), text)),
    renderQuote(t("Candidate"), run.candidate),
    renderTable(t("Costs by phase"), headers, Object.entries(run.phases).map(buildPhaseRow)),
  );
}

function formatInterval({ estimate, low, high }) {
  return t("{0} ({1} to {2})", formatPercent(estimate), formatPercent(low), formatPercent(high));
}
