// The search box, filters and sort order of the session list.

import { renderSelect } from "./components.js";
import { h } from "./dom.js";
import { CLIENT_NAMES, formatClientName } from "./client-names.js";
import { buildViewHash, getViewParameters } from "./view-parameters.js";
import { t } from "./i18n.js";

const SEARCH_DEBOUNCE_MS = 200;
const MAX_SEARCH_LENGTH = 300;
const SORT_ORDERS = new Set(["oldest", "cost", "steps"]);

/** The search text that is not in the URL yet. */
let draftText = null;
let searchTimer;

/** An invalid `sort` is replaced with the empty string, which selects the default order. */
export function getFilterParameters() {
  const parameters = getViewParameters();
  return { ...parameters, sort: SORT_ORDERS.has(parameters.sort) ? parameters.sort : "" };
}

export function renderFilters(health) {
  const parameters = getFilterParameters();
  const renderFilter = (name, label, options) => {
    const value = parameters[name] ?? "";
    const isListed = options.some(([optionValue]) => optionValue === value);
    return renderSelect(
      { value, "aria-label": label },
      isListed ? options : [...options, [value, value]],
      (selected) => (location.hash = buildFilterHash({ [name]: selected })),
    );
  };
  return h(
    "search.session-filters",
    h("input", {
      type: "search",
      value: draftText ?? parameters.q ?? "",
      maxlength: MAX_SEARCH_LENGTH,
      placeholder: t("Search titles, IDs and models"),
      "aria-label": t("Search sessions"),
      oninput: (event) => scheduleSearch(event.target.value),
    }),
    renderFilter("route", t("Filter by route"), [
      ["", t("All routes")],
      ...Object.keys(health.routes).map((name) => [name, name]),
    ]),
    renderFilter("client", t("Filter by client"), [
      ["", t("All clients")],
      ...[...CLIENT_NAMES.keys(), "other"].map((name) => [name, formatClientName(name)]),
    ]),
    renderFilter("sort", t("Sort order"), [
      ["", t("Newest")],
      ["oldest", t("Oldest")],
      ["cost", t("Highest cost")],
      ["steps", t("Most steps")],
    ]),
  );
}

/** A change of a filter returns to the first page. */
export function buildFilterHash(changes) {
  return buildViewHash("sessions", { ...getFilterParameters(), page: "", ...changes });
}

function scheduleSearch(text) {
  draftText = text;
  clearTimeout(searchTimer);
  searchTimer = setTimeout(() => {
    draftText = null;
    if (!document.querySelector(".session-filters")) return;
    // One search adds one history entry, however many keystrokes it has.
    const hash = buildFilterHash({ q: text });
    if (getViewParameters().q && text) location.replace(hash);
    else location.hash = hash;
  }, SEARCH_DEBOUNCE_MS);
}
