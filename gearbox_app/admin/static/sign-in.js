// The sign-in form. A signed-in page has the token in its URL, so every relative URL includes it.

import { sendRequest } from "./api.js";
import { renderNotice, requestRender } from "./components.js";
import { h } from "./dom.js";
import { t } from "./i18n.js";

/** The server's base URL without a token. */
export const serverUrl = new URL(".", location).href.replace(/(\/t\/[^/]+)?\/$/, "");

let message = null;

/** Resolves to `{has_token, is_token_required}`, or to null if the server rejects this page. */
export async function fetchAccess() {
  const { status, body, error } = await sendRequest("GET", "access");
  if (status === 401) return null;
  if (error) throw new Error(error.message);
  return body;
}

/** `reason` says what needs the token. */
export function renderSignIn(reason) {
  return h(
    "form.sign-in.card.stack",
    { onsubmit: signIn },
    h("h2", t("Sign in")),
    h("p", reason),
    h("p", t("Run this on the machine where Gearbox runs:"), " ", h("code", "gearbox open")),
    h(
      "div.field",
      h("label", { for: "token" }, t("Or paste the token")),
      h("input", { id: "token", type: "password", required: true, autocomplete: "current-password" }),
      h("p.note", t("It is $GEARBOX_TOKEN, or else the content of the file “token” in the data directory.")),
    ),
    h("div", h("button.primary", { type: "submit" }, t("Sign in")), renderNotice(message)),
  );
}

async function signIn(event) {
  event.preventDefault();
  const baseUrl = `${serverUrl}/t/${encodeURIComponent(event.target.elements.token.value.trim())}/`;
  try {
    const response = await fetch(`${baseUrl}gearbox/api/access`);
    if (response.ok && (await response.json()).has_token) return location.replace(baseUrl + location.hash);
    message = { variant: "danger", text: t("The token is not correct.") };
  } catch {
    message = { variant: "danger", text: t("Gearbox is not responding. Check that it is running.") };
  }
  requestRender();
}
