// Help for new users: client setup and the gear descriptions.

import { requestRender } from "./components.js";
import { h } from "./dom.js";
import { renderGearIcon } from "./session-controls.js";
import { fetchAccess, serverUrl } from "./sign-in.js";
import { t } from "./i18n.js";

const DEFAULT_PORT = "4327";
const CLIENT_TITLES = {
  dsh: "DeepSeek Harness",
  claude: "Claude Code",
  codex: "Codex",
  opencode: "OpenCode",
  pi: "pi",
  qwen: "Qwen Code",
};

let access, accessRequest;

export function renderConnectionGuide(health) {
  const baseUrl = getClientBaseUrl();
  const renderClient = (title, ...lines) =>
    h(
      "li",
      h("h4", title),
      lines.map((line) => h("code.block", line)),
    );
  const renderAgent = ([name, title]) =>
    renderClient(title, `gearbox run ${name}`, `gearbox connect ${name}${getConnectOptions(baseUrl)}`);
  return h(
    "section.card.connection-guide",
    h("h2", t("Get started")),
    h("p.lead", t("Point a client at Gearbox and send a message. Its session will appear under Sessions.")),
    h("h3", t("1. Check where requests go")),
    h("ul.destinations", Object.entries(health.routes).map(renderDestination)),
    h(
      "div.button-row",
      h("a.button", { href: "#route=default" }, t("Change the default provider")),
      h("a.button", { href: "#route" }, t("Add a route")),
    ),
    h("p.hint", t("Until you configure the default route, run and connect keep the client's own provider.")),
    h("h3", t("2. Connect a client")),
    h(
      "p.hint",
      t("Run starts the client once and changes no file. Connect changes its settings until you disconnect."),
    ),
    h(
      "ul.client-list",
      Object.entries(CLIENT_TITLES).map(renderAgent),
      renderClient(t("Base URL for an OpenAI client"), `${baseUrl}/v1`),
      renderClient(t("Base URL for an Anthropic client"), baseUrl),
    ),
    h("p.hint", t("If no request arrives, diagnose the connection with:"), " ", h("code", "gearbox doctor")),
  );
}

function renderDestination([name, route]) {
  return h(
    "li",
    h("b", name),
    " → ",
    h("code", new URL(Object.values(route.urls)[0]).origin),
    name === "default" && h("p.hint", t("It receives every prompt that selects no other route.")),
  );
}

/** A client gets the token only if the server requires it, because the token can change upstreams. */
function getClientBaseUrl() {
  accessRequest ??= fetchAccess().then(
    (state) => {
      access = state;
      requestRender();
    },
    () => (accessRequest = null),
  );
  return access?.is_token_required ? new URL(".", location).href.replace(/\/$/, "") : serverUrl;
}

function getConnectOptions(baseUrl) {
  if (new URL(baseUrl).pathname !== "/" || !["127.0.0.1", "localhost"].includes(location.hostname))
    return ` --url ${baseUrl}`;
  return location.port === DEFAULT_PORT ? "" : ` --port ${location.port || 80}`;
}

export function renderGearGuide() {
  const renderGear = (name, text) =>
    h(`div.gear.${name}`, h("dt", renderGearIcon(name), t(name), h("code", `/gear ${name}`)), h("dd", text));
  return h(
    "section.gear-guide",
    h(
      "div.section-header",
      h("h2", t("The gears")),
      h("span.hint", t("You can also type these in the chat.")),
    ),
    h(
      "dl.card",
      renderGear("off", t("Adds no instruction about pace. The model follows your client.")),
      renderGear("fast", t("Asks for a short plan, one pass, and one real check before the answer.")),
      renderGear(
        "max",
        t("Also asks to start all independent work at once, by default at low effort. May use more tokens."),
      ),
    ),
    h(
      "p.hint",
      t("A change of effort, or leaving a gear, can miss the provider's cache once."),
      " ",
      t("Whether a gear helps depends on your model and tasks. To measure it:"),
      " ",
      h("code", "gearbox bench"),
    ),
  );
}
