// The form that adds a route (`#route`), or changes or removes one (`#route=NAME`).

import { fetchJson } from "./api.js";
import { renderButton, renderNotice, requestRender } from "./components.js";
import { h } from "./dom.js";
import { t } from "./i18n.js";
import { RouteDraft } from "./route-draft.js";
import { renderField, renderSelectField } from "./settings-fields.js";
import { fetchAccess, renderSignIn } from "./sign-in.js";

const PROTOCOL_LABELS = { chat: "Chat Completions", messages: "Messages", responses: "Responses" };

const drafts = new Map();
let listing, access;
let writeCount = 0;

export async function loadView() {
  const initialWriteCount = writeCount;
  const [response, accessState] = await Promise.all([fetchJson("routes"), fetchAccess()]);
  access = accessState;
  if (initialWriteCount === writeCount) listing = response;
}

export function renderView(health, name = "") {
  if (!access?.has_token) return renderSignIn(t("Changing an upstream or a key needs the token."));
  const saved = Object.hasOwn(listing.routes, name) ? listing.routes[name] : undefined;
  if (!drafts.has(name)) drafts.set(name, new RouteDraft(name, saved));
  const draft = drafts.get(name);
  if (!draft.isChanged && !draft.isBusy && !draft.errors.size) draft.reset(name, saved);
  if (name && !saved && !draft.isChanged)
    return h("div.narrow", h("p.notice.warning", t("The config file has no route {0}.", name)));
  const provider = listing.providers[draft.values.provider];
  const baseUrl = draft.values.url.trim() || provider?.base_url;
  const isSameOrigin = saved && URL.parse(baseUrl)?.origin === URL.parse(saved.base_url).origin;
  const keyModes = listKeyModes(draft, provider, isSameOrigin && saved.key_source);
  const keyMode = keyModes.some(([mode]) => mode === draft.values.key_mode) ? draft.values.key_mode : "paste";
  const bindAction = (action) => async (event) => {
    event.preventDefault();
    await action();
    requestRender();
    document.querySelector("[aria-invalid]")?.focus();
  };
  const runProbe = (action) => bindAction(() => draft.runProbe(action, keyMode));
  const discardDraft = () => {
    drafts.delete(name);
    requestRender();
  };
  const isDisabled = String(!draft.isChanged || draft.isBusy);
  return h(
    "div.narrow",
    h(
      "div.section-header",
      h("h2", name ? t("Upstream of {0}", name) : t("Add a route")),
      saved && h("a", { href: `#settings&route=${name}` }, t("Fallbacks, rules and other settings")),
    ),
    h(
      "form.route-form.stack",
      { onsubmit: bindAction(() => saveRoute(name, draft, keyMode)) },
      renderFieldset(
        t("1. Provider"),
        draft,
        renderUpstreamFields(draft, provider, !name),
        saved &&
          !isSameOrigin &&
          (saved.key_source || saved.has_extras) &&
          h(
            "p.notice.warning",
            t("Saving discards the key and the extra request options for {0}.", saved.base_url),
          ),
      ),
      renderFieldset(t("2. Key"), draft, renderKeyFields(draft, provider, keyModes, keyMode)),
      renderFieldset(
        t("3. Model"),
        draft,
        renderModelFields(draft),
        h(
          "div.button-row",
          renderButton(t("List models"), runProbe("/models")),
          renderButton(t("Test with one call"), runProbe("/test")),
        ),
      ),
      h(
        "div.card.form-actions",
        h("button.primary", { type: "submit", "aria-disabled": isDisabled }, t("Save")),
        renderButton(t("Discard"), discardDraft, { "aria-disabled": isDisabled }),
        saved &&
          name !== "default" &&
          renderButton(
            t("Remove"),
            bindAction(() => removeRoute(name, draft)),
          ),
        h("span.hint", baseUrl && t("Requests go to {0}", baseUrl)),
        renderNotice(draft.message),
      ),
    ),
  );
}

/** The fields are disabled during a write, because its response resets them. */
function renderFieldset(title, draft, fields, ...content) {
  const props = { disabled: Boolean(draft.isWriting) };
  return h("fieldset.card", props, h("legend", title), h("div.fields", fields), content);
}

function renderInput(label, field, hint, inputProps) {
  const oninput = (event) => field.setValue(event.target.value);
  const defaults = { type: "text", spellcheck: "false", autocapitalize: "off", autocomplete: "off" };
  return renderField(label, field, hint, (props) =>
    h("input", { ...props, ...defaults, ...inputProps, value: field.value, oninput }),
  );
}

function renderUpstreamFields(draft, provider, isNew) {
  const protocolLists = new Set(
    [...Object.keys(PROTOCOL_LABELS), draft.initialValues.protocols].filter(Boolean),
  );
  const formatProtocols = (list) => list.replace(/\w+/g, (name) => PROTOCOL_LABELS[name]);
  return [
    isNew && renderInput(t("Name"), draft.bindField("name"), t("For example, cheap."), { required: true }),
    renderSelectField(t("Provider"), draft.bindField("provider"), [
      ["", t("Other (enter a URL)")],
      ...Object.keys(listing.providers).map((name) => [name, name]),
    ]),
    renderInput(t("Base URL"), draft.bindField("url"), provider && t("Empty uses the provider's URL."), {
      placeholder: provider?.base_url ?? "https://example.com/v1",
      inputmode: "url",
    }),
    renderSelectField(
      t("Protocols"),
      draft.bindField("protocols"),
      [["", t("all that it supports")], ...[...protocolLists].map((list) => [list, formatProtocols(list)])],
      t("If the server has only one, select it. Gearbox translates the others."),
    ),
  ];
}

function listKeyModes(draft, provider, savedSource) {
  const variable = !draft.values.url.trim() && provider?.key_variable;
  return [
    savedSource && ["keep", t("Keep {0}", savedSource)],
    ["paste", t("Paste a key")],
    variable && ["environment", t("Use {0}", `$${variable}`)],
    ["none", t("No key of its own")],
  ].filter(Boolean);
}

function renderKeyFields(draft, provider, keyModes, keyMode) {
  const isUnset = keyMode === "environment" && !provider.is_key_variable_set;
  const modeField = {
    ...draft.bindField("key_mode"),
    value: keyMode,
    warning: isUnset && t("This variable is not set for Gearbox, so requests will fail."),
  };
  const modeHint =
    keyMode === "none" && t("A client's key is forwarded only to the host that it is meant for.");
  return [
    renderSelectField(t("Key source"), modeField, keyModes, modeHint),
    keyMode === "paste" &&
      renderInput(
        t("API key"),
        draft.bindField("api_key"),
        t("Stored in a private file, for this host only."),
        {
          type: "password",
          autocomplete: "new-password",
        },
      ),
  ];
}

function renderModelFields(draft) {
  const field = draft.bindField("model");
  const listField = { id: "route-models", value: draft.models.includes(field.value) ? field.value : "" };
  return [
    renderInput(t("Model"), field, t("Empty uses the model that the client requests.")),
    draft.models.length > 0 &&
      renderSelectField(t("Listed models"), { ...listField, setValue: field.setValue }, [
        ["", "—"],
        ...draft.models.map((model) => [model, model]),
      ]),
  ];
}

async function writeRoute(draft, method, body, lostReplyText) {
  if (draft.isBusy) return false;
  draft.isWriting = true;
  const response = await draft.send(method, "", body, lostReplyText);
  draft.isWriting = false;
  listing = response ?? listing;
  writeCount += 1;
  return Boolean(response);
}

async function saveRoute(name, draft, keyMode) {
  if (!draft.isChanged) return;
  const lostReplyText = t(
    "No response arrived, so the route may or may not be saved. Check the Routes page.",
  );
  const savedName = draft.values.name.trim();
  if (!(await writeRoute(draft, "PUT", draft.buildBody(keyMode), lostReplyText))) {
    if (draft.errorCode !== "routes.modified") return;
    await loadView().catch(() => {}); // The next poll reports the error.
    draft.was = listing.routes[savedName]?.upstream ?? null;
    return;
  }
  draft.reset(savedName, listing.routes[savedName]);
  const usage = name
    ? ""
    : ` ${t("Select it with {0}, or as a fallback or in a rule.", `/route ${savedName}`)}`;
  draft.message = { variant: "success", text: t("Saved and applied.") + usage };
  drafts.delete(name);
  drafts.set(savedName, draft);
  if (!name && /^#route=?$/.test(location.hash)) location.replace(`#route=${savedName}`);
}

async function removeRoute(name, draft) {
  if (!confirm(t("Remove the route {0} and its saved key?", name))) return;
  const lostReplyText = t(
    "No response arrived, so the route may or may not be removed. Check the Routes page.",
  );
  if (!(await writeRoute(draft, "DELETE", undefined, lostReplyText))) return;
  drafts.delete(name);
  location.hash = "#routes";
}

addEventListener("beforeunload", (event) => {
  if ([...drafts.values()].some((draft) => draft.isChanged)) event.preventDefault();
});
