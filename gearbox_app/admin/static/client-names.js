// The display names of the clients that Gearbox detects.

import { t } from "./i18n.js";

export const CLIENT_NAMES = new Map([
  ["dsh", "DSH"],
  ["claude", "Claude Code"],
  ["codex", "Codex"],
  ["opencode", "OpenCode"],
  ["pi", "pi"],
  ["qwen", "Qwen Code"],
]);

export function formatClientName(client) {
  return CLIENT_NAMES.get(client) ?? (client === "other" ? t("Other clients") : (client ?? t("unknown")));
}
