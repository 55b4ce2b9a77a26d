// The button that deletes a session, and the page for a session that does not exist.

import { sendRequest } from "./api.js";
import { renderButton, renderNotice, requestRefresh, requestRender } from "./components.js";
import { h } from "./dom.js";
import { t } from "./i18n.js";

/** By session: `{isPending, message}`. */
const deletions = new Map();

export function renderDeleteButton(state, onDeleted) {
  const { isPending, message } = deletions.get(state.id) ?? {};
  return [
    renderButton(isPending ? t("Deleting…") : t("Delete"), () => isPending || deleteSession(state, onDeleted), {
      class: "text-button delete",
      "aria-disabled": isPending && "true",
    }),
    message && renderNotice(message),
  ];
}

/** The API answers an unknown ID with the default settings. */
export function isUnknownSession(state, records) {
  return !state.updated && !state.revision && !state.metrics.model_calls && !records.length;
}

export function renderSessionNotFound(id) {
  return h(
    "section.card.empty-state",
    h("h2", t("Session not found")),
    h("p.hint", t("No session has the ID {0}. It may have been deleted.", id)),
    h("a", { href: "#" }, t("Show all sessions")),
  );
}

async function deleteSession({ id, title }, onDeleted) {
  const question = t(
    "Delete “{0}” and its subagents? This cannot be undone. Usage totals and budgets do not change.",
    title || id,
  );
  if (!confirm(question)) return;
  deletions.set(id, { isPending: true });
  requestRender();
  const { status, body, error } = await sendRequest("DELETE", `sessions/${encodeURIComponent(id)}`);
  if (error && status !== 404) {
    const text = status ? error.message : t("Gearbox did not respond, so the session may not be deleted.");
    deletions.set(id, { message: { variant: "danger", text } });
  } else {
    deletions.delete(id);
    onDeleted(body.deleted ?? [id]);
  }
  requestRender();
  requestRefresh();
}
