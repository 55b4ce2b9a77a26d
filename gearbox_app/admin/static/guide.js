// The first-run guide as a view of its own, so that it can be reopened.

import { h } from "./dom.js";
import { renderConnectionGuide, renderGearGuide } from "./onboarding.js";

export async function loadView() {}

export function renderView(health) {
  return h("div.narrow", renderConnectionGuide(health), renderGearGuide());
}
