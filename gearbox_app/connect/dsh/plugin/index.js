// The host half of the plugin, which runs in DSH's process. It starts Gearbox on demand, names the session
// of each model request, and relays the page's API calls, because Gearbox rejects other origins.

import { AsyncLocalStorage } from "node:async_hooks";
import { spawn } from "node:child_process";
import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { readFile } from "node:fs/promises";

import { GearboxServer } from "./server.js";

const REQUEST_CHANNEL = "undici:request:create";

let isPageOpened = false;

/**
 * @param config.url Gearbox's base URL, with its token.
 * @param config.command The arguments of `gearbox start`. It is absent if Gearbox runs elsewhere.
 * @param config.routes The route of each connected provider.
 * @param config.headers Additional request headers, by route.
 * @param config.browserCommand If present, the plugin runs it once with the URL of DSH's page.
 */
export function apply(ctx, config) {
  try {
    const server = new GearboxServer(config);
    const bypassingSessions = interceptModelCalls(ctx, server, config);
    ctx.inject(["connection"], ({ connection }) => {
      // DSH 0.1.0 has no `connection.fetch`.
      if (connection.fetch) registerEndpoints(connection, createOperations(ctx, server, config, bypassingSessions));
    });
    if (config.browserCommand) ctx.inject(["connection", "webApp"], (scope) => void openPage(scope, config.browserCommand));
  } catch (error) {
    console.warn(`The Gearbox plugin is disabled: ${error.message}`);
  }
}

/** Never rejects, because DSH also prints the URL. */
async function openPage(ctx, [program, ...programArguments]) {
  const reportError = (error) => console.warn(`Gearbox could not open a browser: ${error.message}`);
  try {
    await ctx.get("loader")?.await();
    if (isPageOpened) return; // DSH applies a plugin again after a change of its settings.
    isPageOpened = true;
    const url = ctx.connection.authenticatedUrl(ctx.webApp.getAdvertisedUrl());
    const options = { detached: true, stdio: "ignore", windowsHide: true };
    spawn(program, [...programArguments, url], options).on("error", reportError).unref();
  } catch (error) {
    reportError(error);
  }
}

/** Returns the live set of the IDs of sessions whose last model request did not go to Gearbox. */
function interceptModelCalls(ctx, server, config) {
  const currentCall = new AsyncLocalStorage();
  const bypassingSessions = new Set();

  // DSH's Chat Completions and Messages providers send no session ID.
  function addSessionHeaders({ request }) {
    const { sessionId, purpose } = currentCall.getStore() ?? {};
    const isToGearbox = String(request.origin) === server.origin;
    if (sessionId && !purpose && request.method === "POST") bypassingSessions[isToGearbox ? "delete" : "add"](sessionId);
    if (!isToGearbox) return;
    const headers = {
      ...config.headers?.[/\/r\/([^/]+)/.exec(request.path)?.[1] ?? "default"],
      "x-gearbox-session": sessionId,
      "x-gearbox-parent-session": sessionId && !purpose ? getParentId(ctx, sessionId) : undefined,
    };
    for (const [name, value] of Object.entries(headers)) {
      // An invalid header value would throw here, and an exception in a subscriber ends DSH's process.
      if (/^[!-~]+$/.test(value ?? "")) request.addHeader(name, value);
    }
  }

  ctx.effect(() => {
    subscribe(REQUEST_CHANNEL, addSessionHeaders);
    return () => unsubscribe(REQUEST_CHANNEL, addSessionHeaders);
  });
  ctx.on("llm/stream", async function* (options, next) {
    await server.ensureRunning();
    const iterator = currentCall.run(options, () => next()[Symbol.asyncIterator]());
    yield* {
      [Symbol.asyncIterator]: () => ({
        next: () => currentCall.run(options, () => iterator.next()),
        return: iterator.return?.bind(iterator),
      }),
    };
  });
  return bypassingSessions;
}

function getParentId(ctx, sessionId) {
  return ctx.get("sessions")?.get(sessionId)?.header?.parentSession;
}

/** Returns the only operations that the page can request, by name. */
function createOperations(ctx, server, config, bypassingSessions) {
  const getDefaultRoute = () =>
    config.routes?.[ctx.get("agentDefaultModel")?.currentSelection().provider] ?? "default";

  /** Until a session's first request, only DSH knows its route and its parent. */
  async function requestSession(method, sessionId, changes) {
    const id = encodeURIComponent(sessionId);
    const query = new URLSearchParams({ route: getDefaultRoute(), parent: getParentId(ctx, sessionId) ?? "" });
    const session = await server.sendRequest(method, `sessions/${id}?${query}`, changes);
    const { routes } = await server.sendRequest("GET", "health");
    return {
      session,
      specs: (routes[session.route ?? getDefaultRoute()] ?? routes.default).settings,
      pageUrl: `${server.url}/#session=${id}`,
      isBypassing: bypassingSessions.has(sessionId),
    };
  }

  async function requestSettings(method, path, body) {
    const { routes } = await server.sendRequest(method, path, body);
    return { routes, defaultRoute: getDefaultRoute(), pageUrl: `${server.url}/` };
  }

  return new Map(
    Object.entries({
      getSession: ({ sessionId }) => requestSession("GET", sessionId),
      updateSession: ({ sessionId, changes }) => requestSession("PATCH", sessionId, changes),
      getSettings: () => requestSettings("GET", "settings"),
      updateSettings: ({ route, changes }) =>
        requestSettings("PATCH", `settings/${encodeURIComponent(route)}`, { changes }),
      startServer: () => server.ensureRunning(),
    }),
  );
}

/** Endpoints under `connection` are behind DSH's login and its Host and Origin checks. */
function registerEndpoints(connection, operations) {
  const register = (path, method, fetch) =>
    connection.fetch.register({ path, methods: [method], requestBody: "buffered", fetch });
  register("/api/gearbox.call", "POST", async (request) => {
    try {
      const { operation, ...parameters } = await request.json();
      return Response.json({ data: await operations.get(operation)(parameters) });
    } catch ({ message, kind = "rejected", canStart }) {
      return Response.json({ error: { message, kind, canStart } });
    }
  });
  register("/api/gearbox.css", "GET", async () => {
    const stylesheet = await readFile(new URL("style.css", import.meta.url));
    return new Response(stylesheet, { headers: { "content-type": "text/css" } });
  });
  void operations.get("startServer")();
}
