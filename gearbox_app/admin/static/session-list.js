// One page of the sessions that match the filters, each with its subagents.

import { fetchJson } from "./api.js";
import { renderButton, requestRefresh, requestRender } from "./components.js";
import { h } from "./dom.js";
import { formatCount } from "./format.js";
import { renderSessionCard } from "./session-card.js";
import { cacheSessionState, getSessionState } from "./session-controls.js";
import { renderDeleteButton } from "./session-deletion.js";
import { buildFilterHash, getFilterParameters, renderFilters } from "./session-filters.js";
import { getViewParameters } from "./view-parameters.js";
import { t } from "./i18n.js";

const PAGE_SIZE = 12;
const MAX_SUBAGENTS = 1000;

let latestIds = [];
let visibleIds = [];
let hasNextPage = false;
let loadedHash;
let lastPointerType = matchMedia("(hover: none)").matches ? "touch" : "mouse";
const subagentCounts = new Map();
/** The subagent IDs of each expanded session. */
const expandedSessions = new Map();

addEventListener("pointerdown", (event) => (lastPointerType = event.pointerType));
addEventListener("hashchange", () => (loadedHash = null));

/** Returns the number of sessions on the page. */
export async function loadSessionList() {
  const { hash } = location;
  const { q = "", route = "", client = "", sort } = getFilterParameters();
  const offset = (getPageNumber() - 1) * PAGE_SIZE;
  const filters = { q, route, client, sort: sort || "recent", top_level: true };
  const [states] = await Promise.all([
    fetchSessions({ ...filters, offset, limit: PAGE_SIZE + 1 }),
    ...visibleIds.filter((id) => expandedSessions.has(id)).map(loadSubagents),
  ]);
  if (hash !== location.hash) return visibleIds.length;
  hasNextPage = states.length > PAGE_SIZE;
  latestIds = states.slice(0, PAGE_SIZE).map((state) => state.id);
  visibleIds = hash === loadedHash && isOrderFrozen() ? appendNewIds(visibleIds, latestIds, PAGE_SIZE) : latestIds;
  loadedHash = hash;
  return visibleIds.length;
}

export function hasFilters() {
  const { q, route, client } = getViewParameters();
  return Boolean(q || route || client) || getPageNumber() > 1;
}

export function renderSessionList(health) {
  const isOutdated = JSON.stringify(visibleIds) !== JSON.stringify(latestIds);
  const updateOrder = () => {
    visibleIds = latestIds;
    requestRender();
  };
  return [
    h(
      "div.section-header.list-header",
      h("h2", t("Sessions")),
      isOutdated
        ? renderButton(t("Update the list"), updateOrder, { class: "text-button" })
        : h("span.hint", t("A change applies from the next request.")),
    ),
    renderFilters(health),
    h(
      "div.sessions.stack",
      visibleIds.map((id) => renderSessionGroup(id, health)),
      !visibleIds.length && h("p.card.hint", hasFilters() ? t("No session matches.") : t("There are no sessions.")),
    ),
    renderPagination(),
  ];
}

/** A touch screen has no hover that precedes a tap, so its order changes only on request. */
function isOrderFrozen() {
  return lastPointerType !== "mouse" || document.querySelector(".sessions:is(:hover, :focus-within)");
}

function appendNewIds(currentIds, newIds, maxCount) {
  return [...new Set([...currentIds, ...newIds])].slice(0, maxCount);
}

function getPageNumber() {
  const pageNumber = Number(getViewParameters().page);
  return Number.isSafeInteger(pageNumber) && pageNumber > 0 ? pageNumber : 1;
}

async function fetchSessions(parameters) {
  const requestTime = performance.now();
  const states = await fetchJson(`sessions?${new URLSearchParams(parameters)}`);
  for (const state of states) {
    cacheSessionState(state, requestTime);
    subagentCounts.set(state.id, state.subagent_count);
  }
  return states;
}

async function loadSubagents(parent) {
  const ids = (await fetchSessions({ parent, sort: "oldest", limit: MAX_SUBAGENTS })).map((state) => state.id);
  if (expandedSessions.has(parent))
    expandedSessions.set(parent, appendNewIds(expandedSessions.get(parent), ids, MAX_SUBAGENTS));
}

function toggleSubagents(id) {
  if (!expandedSessions.delete(id)) expandedSessions.set(id, []);
  requestRender();
  requestRefresh();
}

export function removeSessions(deletedIds) {
  const filterIds = (ids) => ids.filter((id) => !deletedIds.includes(id));
  [visibleIds, latestIds] = [visibleIds, latestIds].map(filterIds);
  for (const [id, subagentIds] of expandedSessions) expandedSessions.set(id, filterIds(subagentIds));
}

function renderSessionGroup(id, health, isNested = false) {
  const subagentCount = isNested ? 0 : subagentCounts.get(id);
  const subagentIds = subagentCount ? expandedSessions.get(id) : null;
  return h(
    "div.session-group",
    { key: id },
    renderSessionCard(id, health),
    h(
      "div.session-actions",
      subagentCount > 0 &&
        renderButton(t("Subagents: {0}", formatCount(subagentCount)), () => toggleSubagents(id), {
          class: "subagent-toggle text-button",
          "aria-expanded": String(Boolean(subagentIds)),
        }),
      renderDeleteButton(getSessionState(id), removeSessions),
    ),
    subagentIds?.length > 0 &&
      h(
        "div.subagents.stack",
        subagentIds.map((subagentId) => renderSessionGroup(subagentId, health, true)),
      ),
  );
}

function renderPagination() {
  const pageNumber = getPageNumber();
  const renderLink = (label, page, isEnabled) =>
    h("a", isEnabled ? { href: buildFilterHash({ page }), onclick: () => scrollTo(0, 0) } : {}, label);
  return (
    (pageNumber > 1 || hasNextPage) &&
    h(
      "nav.pagination",
      { "aria-label": t("Pages") },
      renderLink(t("Previous page"), pageNumber - 1, pageNumber > 1),
      h("span.hint", t("Page {0}", pageNumber)),
      renderLink(t("Next page"), pageNumber + 1, hasNextPage),
    )
  );
}
