// Translation. The page's own text is looked up by its English, and the server's reasons by their codes.

import INSPECTOR_PHRASES from "./zh-inspector.js";
import REASONS from "./zh-reasons.js";
import SETUP_PHRASES from "./zh-setup.js";
import USAGE_PHRASES from "./zh-usage.js";
import PHRASES from "./zh.js";

const preferredLanguage = navigator.languages.find((tag) => /^(en|zh)\b/i.test(tag)) ?? "en";
const isChinese = /^zh/i.test(preferredLanguage);

export const language = isChinese ? "zh-CN" : preferredLanguage;

const phrases = new Map(isChinese ? Object.entries({ ...INSPECTOR_PHRASES, ...SETUP_PHRASES, ...USAGE_PHRASES, ...PHRASES }) : []);
const reasons = new Map(isChinese ? Object.entries(REASONS) : []);

export function t(english, ...values) {
  const template = phrases.get(english) ?? english;
  return template.replace(/\{(\d)\}/g, (placeholder, index) => values[index] ?? placeholder);
}

/** Formats an API identifier, such as `plan-ended` or `text_only`. */
export function formatIdentifier(identifier) {
  return phrases.get(identifier) ?? identifier.replace(/[-_]/g, " ");
}

/** Translates `reasonCode`, which is `{code, params}`. Returns the English `message` for a missing or unknown code. */
export function translateReason(message, reasonCode) {
  const insertParam = (_, name, isTranslated) =>
    isTranslated ? t(reasonCode.params[name]) : reasonCode.params[name];
  return reasons.get(reasonCode?.code)?.replace(/\{(\w+)(\|t)?\}/g, insertParam) ?? message;
}
