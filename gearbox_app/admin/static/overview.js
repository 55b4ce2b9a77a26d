// The default view: the session list and today's usage.

import { h } from "./dom.js";
import { renderConnectionGuide, renderGearGuide } from "./onboarding.js";
import { hasFilters, loadSessionList, renderSessionList } from "./session-list.js";
import * as usage from "./usage-summary.js";

let isEmpty;

export async function loadView() {
  const isFiltered = hasFilters();
  const [sessionCount] = await Promise.all([loadSessionList(), usage.loadUsage()]);
  isEmpty = !sessionCount && !isFiltered;
}

export function renderView(health) {
  if (isEmpty && !usage.hasTraffic())
    return h("div.narrow", renderConnectionGuide(health), renderGearGuide());
  return h(
    "div.columns",
    h("section", renderSessionList(health), renderGearGuide()),
    usage.renderUsage(),
  );
}
