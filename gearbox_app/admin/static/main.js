// The page layout, hash routing, and the polling loop for the current view.

import { fetchJson } from "./api.js";
import { h, patchChildren } from "./dom.js";
import * as guide from "./guide.js";
import { getAttentionText } from "./health.js";
import * as overview from "./overview.js";
import * as route from "./route-form.js";
import * as routes from "./routes.js";
import * as session from "./session.js";
import * as settings from "./settings.js";
import * as usage from "./usage.js";
import { renderSignIn } from "./sign-in.js";
import { language, t } from "./i18n.js";

const POLL_INTERVAL_MS = 1500;
const VIEWS = new Map(Object.entries({ session, usage, routes, route, guide, settings }));

let health, pollError, pollTimer, loadedPageKey;
let latestPollId = 0;
let isSignedOut = false;

/** Parses a fragment such as `#session=ID`. Later parameters are filters, which do not change `pageKey`. */
function parseLocationHash() {
  const [[name, argument] = []] = new URLSearchParams(location.hash.slice(1));
  return { view: VIEWS.get(name) ?? overview, argument, pageKey: VIEWS.has(name) ? `${name}=${argument}` : "" };
}

async function pollServer() {
  clearTimeout(pollTimer);
  if (document.hidden) return;
  const [pollId, { view, argument, pageKey }] = [++latestPollId, parseLocationHash()];
  const [healthResult, viewResult] = await Promise.allSettled([fetchJson("health"), view.loadView(argument)]);
  if (pollId !== latestPollId) return;
  // Without the token, the health response has no routes.
  if (healthResult.value) isSignedOut = !healthResult.value.routes;
  health = healthResult.value ?? health;
  pollError = (healthResult.reason ?? viewResult.reason)?.message;
  if (viewResult.status === "fulfilled") loadedPageKey = pageKey;
  pollTimer = setTimeout(pollServer, POLL_INTERVAL_MS);
  renderPage();
}

function renderPage() {
  if (isSignedOut)
    return patchChildren(document.body, [h("main", renderSignIn(t("This Gearbox requires its token.")))]);
  const { view, argument, pageKey } = parseLocationHash();
  const isReady = health && loadedPageKey === pageKey;
  patchChildren(document.body, [
    renderHeader(view),
    h(
      "div.alerts",
      { role: "alert" },
      getAlertMessages().map((text) => h("p.notice.danger", text)),
    ),
    h(
      "main",
      { key: pageKey, tabindex: -1, "aria-busy": String(!isReady) },
      isReady && view.renderView(health, argument),
    ),
  ]);
}

function renderHeader(view) {
  const renderLink = (href, label, isCurrent) => h("a", { href, "aria-current": isCurrent && "page" }, label);
  const [variant, statusText] = pollError
    ? ["danger", t("Not updating")]
    : health && getAttentionText(health)
      ? ["warning", getAttentionText(health)]
      : ["success", t("Live")];
  return h(
    "header.page-header",
    h("h1", h("img", { src: "gearbox/static/icon.svg", alt: "" }), "Gearbox"),
    h(
      "nav",
      renderLink("#", t("Sessions"), view === overview || view === session),
      renderLink("#usage", t("Usage"), view === usage),
      renderLink("#routes", t("Routes"), view === routes || view === route),
      renderLink("#settings", t("Settings"), view === settings),
      renderLink("#guide", t("Guide"), view === guide),
    ),
    (health || pollError) && h(`a.connection-status.${variant}`, { href: "#routes" }, statusText),
  );
}

function getAlertMessages() {
  if (pollError) return [pollError];
  const { config, ...otherProblems } = health?.problems ?? {};
  const configMessage =
    config && t("The config file is invalid, so the last valid config is in use. {0}", config);
  return [configMessage, ...Object.values(otherProblems)].filter(Boolean);
}

document.documentElement.lang = language;
document.addEventListener("visibilitychange", pollServer);
addEventListener("refresh", pollServer);
addEventListener("render", renderPage);
addEventListener("hashchange", () => {
  const previousMain = document.querySelector("main");
  renderPage();
  if (!previousMain.isConnected) {
    document.querySelector("main").focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  pollServer();
});
renderPage();
pollServer();
