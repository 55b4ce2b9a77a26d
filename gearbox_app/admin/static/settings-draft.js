// One route's unsaved changes, and their validation errors.

import { sendRequest } from "./api.js";
import { requestRender } from "./components.js";
import { t, translateReason } from "./i18n.js";

const serializeKey = JSON.stringify;
const translateError = (error) => translateReason(error.message, error.message_code);

/** Serializes with sorted keys, so that equal values have equal text. */
export function serializeValue(value) {
  const sortKeys = (_, node) =>
    node?.constructor === Object ? Object.fromEntries(Object.entries(node).sort()) : node;
  return JSON.stringify(value, sortKeys);
}

export class Draft {
  changes = new Map();
  errors = new Map();
  /** Models that were added to the form and may have no value yet. */
  addedModels = new Set();
  message = null;
  isSaving = false;
  /** The server's warnings about saved values. */
  warnings = [];
  /** The changes of a save whose response was lost. */
  unconfirmedChanges = [];

  getWarning(key) {
    const warnings = this.warnings.filter((warning) => serializeKey(warning.key) === serializeKey(key));
    return warnings.map(translateError).join(" ");
  }

  /** `getSavedValue` returns the server's current value for a key. */
  confirmChanges(getSavedValue) {
    const changes = this.unconfirmedChanges;
    const isSaved = ({ key, value }) => serializeValue(getSavedValue(key) ?? null) === serializeValue(value);
    if (changes.length && changes.every(isSaved)) this.acceptChanges(changes);
  }

  acceptChanges(changes) {
    for (const saved of changes) {
      const id = serializeKey(saved.key);
      // A field that was edited during the request now differs from the value that was saved.
      if (this.changes.get(id) === saved) this.changes.delete(id);
      else if (this.changes.has(id)) this.changes.get(id).was = saved.value;
    }
    this.unconfirmedChanges = [];
    this.addedModels.clear();
    const text = this.changes.size ? t("Saved, except for the edits since.") : t("Saved and applied.");
    this.message = { variant: "success", text };
  }

  /** `savedValue` is the value in the config file. */
  bindField(key, savedValue) {
    const id = serializeKey(key);
    const change = this.changes.get(id);
    const setValue = (value) => {
      // `was` keeps its initial value, so that the server detects a concurrent edit of the file.
      const was = change ? change.was : savedValue;
      const isPending = this.isSaving || this.unconfirmedChanges.length;
      if (!isPending && serializeValue(value) === serializeValue(savedValue)) this.changes.delete(id);
      else this.changes.set(id, { key, value, was });
      this.errors.delete(id);
      this.message = null;
      requestRender();
    };
    return {
      id: encodeURIComponent(id),
      value: change ? change.value : savedValue,
      change,
      error: this.errors.get(id),
      warning: !change && this.getWarning(key),
      setValue,
    };
  }

  discard() {
    for (const collection of [this.changes, this.errors, this.addedModels]) collection.clear();
    this.unconfirmedChanges = [];
    this.message = null;
  }

  /** Resolves to the current settings, if the response includes them. */
  async save(route) {
    const changes = [...this.changes.values()];
    this.isSaving = true;
    this.unconfirmedChanges = [];
    requestRender();
    const { status, body, error } = await sendRequest("PATCH", `settings/${encodeURIComponent(route)}`, {
      changes,
    });
    this.isSaving = false;
    this.errors = new Map(error?.fields?.map((field) => [serializeKey(field.key), translateError(field)]));
    if (!error) {
      this.acceptChanges(changes);
    } else if (!status) {
      this.unconfirmedChanges = changes;
      const text = t("No response arrived, so the changes may or may not be saved. They remain in the form.");
      this.message = { variant: "warning", text };
    } else if (status === 409 && this.errors.size) {
      // A list may contain much typing, so it stays, and the next save overwrites the file's.
      const lists = [...this.errors.keys()].filter((id) => Array.isArray(this.changes.get(id)?.value));
      for (const id of this.errors.keys())
        if (lists.includes(id)) delete this.changes.get(id).was;
        else this.changes.delete(id);
      const text = lists.length
        ? t("Nothing was saved, because the file was modified. Save again to overwrite the marked lists.")
        : t("Nothing was saved, because the file was modified. The marked fields show its current values.");
      this.message = { variant: "warning", text };
    } else {
      const detail = this.errors.size ? t("See the marked fields.") : translateError(error);
      this.message = { variant: "danger", text: t("Nothing was saved. {0}", detail) };
    }
    return body.routes && body;
  }
}
