// Calls Gearbox's management API, and starts the server if nothing listens on its port.

import { execFile } from "node:child_process";
import { connect } from "node:net";
import { homedir } from "node:os";
import { env } from "node:process";

const REQUEST_TIMEOUT_MS = 10_000;
const START_TIMEOUT_MS = 60_000;

export class GearboxServer {
  #command;
  #pendingStart;
  #startError = "";

  constructor({ url, command }) {
    this.url = url;
    this.origin = new URL(url).origin;
    this.#command = command;
  }

  /** Returns the response's body, or throws an error whose `kind` is `down`, `unauthorized` or `rejected`. */
  async sendRequest(method, path, requestBody) {
    await this.#pendingStart;
    let response, body;
    try {
      response = await fetch(`${this.url}/gearbox/api/${path}`, {
        method,
        headers: { "content-type": "application/json" },
        body: JSON.stringify(requestBody),
        signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
      });
      body = await response.json();
    } catch {
      throw Object.assign(new Error(this.#startError), { kind: "down", canStart: Boolean(this.#command) });
    }
    this.#startError = "";
    if (response.ok) return body;
    const kind = response.status === 401 ? "unauthorized" : "rejected";
    throw Object.assign(new Error(body.error?.message ?? `HTTP ${response.status}`), { kind });
  }

  /** Never rejects: after a failed start, the model request fails with DSH's own connection error. */
  ensureRunning() {
    if (!this.#command) return undefined;
    return (this.#pendingStart ??= this.#startIfStopped()
      .catch((error) => {
        if (error.message !== this.#startError) console.warn(`Gearbox did not start: ${error.message}`);
        this.#startError = error.message;
      })
      .finally(() => (this.#pendingStart = undefined)));
  }

  async #startIfStopped() {
    if (await this.#isListening()) return;
    const [program, ...programArguments] = this.#command;
    const token = decodeURIComponent(this.url.split("/t/")[1] ?? "");
    const options = {
      cwd: homedir(),
      // The server must have the config and the token that `connect` used, whatever DSH's environment has.
      env: { ...env, GEARBOX_CONFIG: "", GEARBOX_TOKEN: token },
      timeout: START_TIMEOUT_MS,
      windowsHide: true,
    };
    await new Promise((resolve, reject) => {
      execFile(program, programArguments, options, (error, _, stderr) => {
        if (!error) return resolve();
        const missingProgram = `${program} does not exist; run \`gearbox connect dsh\` again`;
        reject(new Error(error.code === "ENOENT" ? missingProgram : stderr.trim() || error.message));
      });
    });
  }

  #isListening() {
    const { hostname, port } = new URL(this.origin);
    return new Promise((resolve) => {
      const socket = connect(Number(port || 80), hostname.replace(/^\[|\]$/g, ""));
      socket.on("error", () => resolve(false));
      socket.on("connect", () => {
        socket.destroy();
        resolve(true);
      });
    });
  }
}
