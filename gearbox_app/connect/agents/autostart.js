// Starts Gearbox if it is stopped. `gearbox connect` wrote this file, and `gearbox disconnect` deletes it.

import { execFile } from "node:child_process";

/** Never rejects: after a failed start, the model request fails with the client's own connection error. */
// oxlint-disable-next-line no-unused-vars -- The client's hook, appended to this file, calls it.
function startGearbox([program, ...programArguments]) {
  return new Promise((resolve) => {
    execFile(program, programArguments, { timeout: 60_000, windowsHide: true }, (error, _, stderr) => {
      if (error) console.warn(`Gearbox did not start: ${stderr.trim() || error.message}`);
      resolve();
    });
  });
}
