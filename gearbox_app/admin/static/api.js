// The management API client. URLs are relative, so they include the token in the page's URL.

import { t } from "./i18n.js";

const TIMEOUT_MS = { GET: 10_000, PATCH: 10_000, PUT: 10_000, DELETE: 45_000, POST: 45_000 };

/** Never throws: on failure `error` is set, and `status` is 0 if no response arrived. */
export async function sendRequest(method, path, requestBody) {
  try {
    const response = await fetch(`gearbox/api/${path}`, {
      method,
      body: JSON.stringify(requestBody),
      headers: requestBody && { "Content-Type": "application/json" },
      signal: AbortSignal.timeout(TIMEOUT_MS[method]),
    });
    const body = await response.json();
    return { status: response.status, body, error: response.ok ? null : body.error };
  } catch {
    return {
      status: 0,
      body: {},
      error: { message: t("Gearbox is not responding. Check that it is running.") },
    };
  }
}

export async function fetchJson(path) {
  const { body, error } = await sendRequest("GET", path);
  if (error) throw new Error(error.message);
  return body;
}
