// The form that starts an improvement run after showing its spending cap.

import { renderButton, requestRender } from "./components.js";
import { h } from "./dom.js";
import { formatMoney } from "./format.js";
import { t } from "./i18n.js";

/** The values of each open form, by route. */
const drafts = new Map();

/** `startRun` sends the values, and resolves to whether the run has started. */
export function renderStartForm(route, defaults, isPending, startRun) {
  const draft = drafts.get(route);
  const setDraft = (values) => {
    if (values) drafts.set(route, values);
    else drafts.delete(route);
    requestRender();
  };
  const { budget: defaultBudget, model, effort, efforts, is_model_fixed: isModelFixed } = defaults;
  if (!draft)
    return renderButton(t("Start a run…"), () => setDraft({ budget: String(defaultBudget), model, effort }), {
      key: "start",
    });
  const budget = Number(draft.budget);
  const renderField = (label, selector, name, props, ...children) => {
    const oninput = (event) => setDraft({ ...draft, [name]: event.target.value });
    return h(
      "label.setting",
      h("span", label),
      h(selector, { name, value: draft[name], required: true, oninput, ...props }, ...children),
    );
  };
  const onsubmit = async (event) => {
    event.preventDefault();
    if (await startRun({ ...draft, budget })) setDraft(null);
  };
  const effortOptions = efforts.map((value) => h("option", { value }, t(value)));
  return h(
    "form.start-run",
    { onsubmit },
    h(
      "div.start-run-fields",
      renderField(t("Spending cap (US$)"), "input", "budget", { type: "number", min: 0.0001, step: "any" }),
      renderField(t("Model"), "input", "model", { type: "text", readonly: isModelFixed }),
      renderField(t("Effort"), "select", "effort", {}, effortOptions),
    ),
    budget > 0 &&
      h(
        "p.notice.warning",
        t("The run makes billed model calls on route {0}. Its spending cap is {1}.", route, formatMoney(budget)),
      ),
    h(
      "p.metadata",
      h(
        "button.primary",
        { type: "submit", "aria-disabled": String(isPending) },
        isPending ? t("Starting…") : t("Start the run"),
      ),
      !isPending && renderButton(t("Cancel"), () => setDraft(null)),
    ),
  );
}
