// The unsaved state of the route form, and its requests.

import { sendRequest } from "./api.js";
import { requestRender } from "./components.js";
import { t, translateReason } from "./i18n.js";
import { serializeValue } from "./settings-draft.js";

const translateError = (error) => translateReason(error.message, error.message_code);

export class RouteDraft {
  errors = new Map();
  models = [];
  message = null;
  isBusy = false;

  /** `saved` is the route's summary, or undefined for a new route. */
  constructor(name, saved) {
    this.reset(name, saved);
  }

  reset(name, saved) {
    const { provider, url, protocols, model } = saved?.upstream ?? {};
    this.was = saved?.upstream ?? null;
    this.values = {
      name,
      provider: provider ?? "",
      url: url ?? "",
      protocols: protocols?.join(",") ?? "",
      model: model ?? "",
      key_mode: saved?.key_source ? "keep" : saved ? "none" : "paste",
      api_key: "",
    };
    this.initialValues = { ...this.values };
    this.errors.clear();
  }

  get isChanged() {
    return serializeValue(this.values) !== serializeValue(this.initialValues);
  }

  /** Clears the previous provider's saved values and its key. Other typed values remain. */
  clearProviderValues() {
    const { values, initialValues } = this;
    for (const name of ["url", "protocols", "model"])
      if (values[name] === initialValues[name]) values[name] = "";
    values.key_mode = initialValues.key_mode === "keep" ? "keep" : "paste";
    if (!values.provider || !values.api_key) return;
    values.api_key = "";
    this.message = {
      variant: "warning",
      text: t("The pasted key was cleared, because it was for another provider."),
    };
  }

  bindField(name) {
    const setValue = (value) => {
      this.message = null;
      if (name === "provider") this.clearProviderValues();
      this.values[name] = value;
      if (name === "provider" || name === "url") this.models = [];
      this.errors.delete(name);
      requestRender();
    };
    const [value, error] = [this.values[name], this.errors.get(name)];
    return { id: `route-${name}`, value, change: value !== this.initialValues[name], error, setValue };
  }

  /** `keyMode` is the mode that the form shows, which differs from the selected one if that is unavailable. */
  buildBody(keyMode) {
    const { provider, url, protocols, model, api_key: apiKey } = this.values;
    return {
      upstream: {
        provider: provider || null,
        url: url.trim() || null,
        protocols: protocols ? protocols.split(",") : null,
        model: model.trim() || null,
      },
      key_mode: keyMode === "paste" ? "none" : keyMode,
      api_key: keyMode === "paste" ? apiKey : null,
      was: this.was,
    };
  }

  /** Resolves to the response body, or to null after a failure. `lostReplyText` describes a missing response. */
  async send(method, action, body, lostReplyText) {
    if (this.isBusy) return null;
    this.isBusy = true;
    this.message = { variant: "neutral", text: t("Waiting for the response…") };
    requestRender();
    const name = encodeURIComponent(this.values.name.trim() || "new");
    const response = await sendRequest(method, `routes/${name}${action}`, body);
    const { status, error } = response;
    this.isBusy = false;
    this.errorCode = error?.message_code?.code;
    this.errors = new Map(error?.fields?.map((field) => [field.key[0], translateError(field)]));
    if (!error) return response.body;
    const detail = this.errors.size ? t("See the marked fields.") : translateError(error);
    this.message = status
      ? { variant: "danger", text: action ? detail : t("Nothing was saved. {0}", detail) }
      : { variant: "warning", text: lostReplyText };
    return null;
  }

  /** `action` is `/models` or `/test`. */
  async runProbe(action, keyMode) {
    const body = this.buildBody(keyMode);
    const result = await this.send("POST", action, body, t("No response arrived. Nothing was saved."));
    if (!result) return;
    if (serializeValue(body) !== serializeValue(this.buildBody(keyMode))) {
      this.message = null; // The result describes values that the user has since changed.
    } else if (result.error_message) {
      this.message = { variant: "danger", text: t("The request failed. {0}", result.error_message) };
    } else if (action === "/models") {
      this.models = result.models.toSorted();
      this.message = { variant: "success", text: t("Models listed: {0}", result.models.length) };
    } else {
      const text = t("{0} answered.", result.models[0]);
      this.message = { variant: "success", text: this.isChanged ? `${text} ${t("Not saved yet.")}` : text };
    }
  }
}
