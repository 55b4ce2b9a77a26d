// The browser half of the plugin: the composer's controls and the settings page.
// DSH loads it as one classic script, so it cannot import other files.

window.__ModuleLoader__.load({
  id: "dsh-gearbox",
  factory(require) {
    const { createElement: h, Fragment, useEffect, useId, useState, useSyncExternalStore } = require("react");

    const POLL_INTERVAL_MS = 2000;

    /** Each text in English and Chinese. A `choice.` key translates a setting's value. */
    const TEXTS = {
      gear: ["Gear", "挡位"],
      effort: ["Effort", "推理强度"],
      intent: ["Intent", "意图"],
      reader: ["Image reader", "图片读取方式"],
      route: ["Route", "路由"],
      "choice.off": ["Off", "关闭"],
      "choice.fast": ["Fast", "快速"],
      "choice.max": ["Max", "最高"],
      "choice.inherit": ["Inherit", "沿用"],
      "choice.minimal": ["Minimal", "极低"],
      "choice.low": ["Low", "低"],
      "choice.medium": ["Medium", "中"],
      "choice.high": ["High", "高"],
      "choice.xhigh": ["Extra high", "很高"],
      "choice.auto": ["Auto", "自动"],
      "choice.inspect-first": ["Inspect first", "先排查"],
      "choice.direct": ["Direct", "直接做"],
      "choice.neutral": ["Neutral", "中性"],
      "choice.ocr": ["OCR", "OCR"],
      help: ["About the gears", "挡位说明"],
      "help.off": ["Adds no instruction about pace.", "不添加关于工作节奏的指令。"],
      "help.fast": [
        "Asks for a short plan, one pass and one real check.",
        "要求模型简短规划、一次做完，并做一次真实的检查。",
      ],
      "help.max": [
        "Also starts all independent work at once, by default at low effort. May use more tokens.",
        "另外要求同时开始所有互不依赖的工作，默认使用低推理强度。可能消耗更多 Token。",
      ],
      "help.cache": [
        "A change applies from the next request. Changing the effort or leaving a gear can miss the cache once.",
        "更改从下一个请求起生效。更改推理强度或退出某个挡位，可能导致一次缓存未命中。",
      ],
      "help.gear": ["Fast and Max ask the model to finish in fewer steps.", "“快速”和“最高”要求模型用更少的步骤完成。"],
      "help.effort": ["Inherit uses the effort of the gear or of DSH's model menu.", "“沿用”表示由挡位或 DSH 的模型菜单决定。"],
      "help.intent": ["Auto classifies the first task as inspect-first or direct.", "“自动”把第一个任务归为先排查或直接做。"],
      "help.reader": [
        "Reads images for a text-only model. OCR runs locally; a route receives the images.",
        "为纯文本模型读取图片。OCR 在本机运行；选择路由则会把图片发给它。",
      ],
      sent: ["sent: {value}", "实际：{value}"],
      detected: ["detected: {value}", "识别为：{value}"],
      cost: ["cost {value}", "费用 {value}"],
      cache: ["cache {value}", "缓存命中 {value}"],
      unknown: ["unknown", "未知"],
      partial: ["{value} (partial)", "{value}（不完整）"],
      checked: ["check ran", "运行过检查"],
      unchecked: ["no check", "未运行检查"],
      openSession: ["Open this session in Gearbox", "在 Gearbox 中打开此会话"],
      openDashboard: ["Open the dashboard", "打开仪表盘"],
      bypassing: [
        "This model does not use Gearbox, so these controls have no effect.",
        "此模型不经过 Gearbox，这些控件不起作用。",
      ],
      "error.down": ["Gearbox is not running.", "Gearbox 未运行。"],
      "error.unauthorized": [
        "Gearbox rejected the token. Run “gearbox connect dsh” again.",
        "Gearbox 拒绝了令牌。请重新运行“gearbox connect dsh”。",
      ],
      "error.rejected": ["Gearbox rejected the request.", "Gearbox 拒绝了请求。"],
      "error.disconnected": ["DSH is not responding.", "DSH 没有响应。"],
      start: ["Start", "启动"],
      starting: ["Starting…", "正在启动…"],
      settingsSummary: [
        "The defaults for sessions that have not chosen their own. Gearbox saves each change to its config file.",
        "未单独设置的会话使用这些默认值。每次更改都会保存到 Gearbox 的配置文件。",
      ],
      readOnly: ["{value} is read-only.", "{value} 是只读文件。"],
    };

    /** The options on the settings page, as key paths below a route. */
    const ROUTE_OPTIONS = {
      gear: ["gear", "default"],
      effort: ["effort", "default"],
      intent: ["intent", "strategy"],
      reader: ["vision", "reader"],
    };

    /** Returns `{data}` or `{error}`, and never throws. */
    async function callHost(operation, parameters) {
      try {
        const response = await fetch("api/gearbox.call", {
          method: "POST",
          headers: { "content-type": "application/json" },
          body: JSON.stringify({ operation, ...parameters }),
        });
        if (response.ok) return await response.json();
      } catch {
        // The error below covers this case too.
      }
      return { error: { kind: "disconnected" } };
    }

    /** Polls while it has subscribers. Its calls run in order, so a slow poll cannot revert a change. */
    function createStore(readOperation, writeOperation, parameters) {
      const listeners = new Set();
      let snapshot = { pendingValues: {} };
      let queue = Promise.resolve();
      let timer, isRefreshQueued;

      function publish(changes) {
        snapshot = { ...snapshot, ...changes };
        for (const listener of listeners) listener();
      }
      function refresh() {
        if (document.hidden || isRefreshQueued) return queue;
        isRefreshQueued = true;
        return (queue = queue.then(async () => {
          const { data = snapshot.data, error } = await callHost(readOperation, parameters);
          isRefreshQueued = false;
          publish({ data, error });
        }));
      }
      return {
        refresh,
        getSnapshot: () => snapshot,
        subscribe(listener) {
          if (listeners.add(listener).size === 1) {
            timer = setInterval(refresh, POLL_INTERVAL_MS);
            refresh();
          }
          return () => listeners.delete(listener) && !listeners.size && clearInterval(timer);
        },
        /** Shows `value` under `name` until the write with `writeParameters` ends. */
        saveValue(name, value, writeParameters) {
          publish({ pendingValues: { ...snapshot.pendingValues, [name]: value }, saveError: undefined });
          queue = queue.then(async () => {
            const { data = snapshot.data, error } = await callHost(writeOperation, { ...parameters, ...writeParameters });
            const pendingValues = { ...snapshot.pendingValues };
            if (pendingValues[name] === value) delete pendingValues[name];
            publish({ data, pendingValues, [error?.kind === "rejected" ? "saveError" : "error"]: error });
          });
        },
      };
    }

    const settingsStore = createStore("getSettings", "updateSettings");
    const sessionStores = new Map();

    function useStore(store) {
      return { store, ...useSyncExternalStore(store.subscribe, store.getSnapshot) };
    }

    function useSessionStore(sessionId) {
      if (!sessionStores.has(sessionId)) {
        sessionStores.set(sessionId, createStore("getSession", "updateSession", { sessionId }));
      }
      const state = useStore(sessionStores.get(sessionId));
      return {
        ...state,
        values: { ...state.data?.session.settings, ...state.pendingValues },
        saveSetting: (name, value) => state.store.saveValue(name, value, { changes: { [name]: value } }),
      };
    }

    function formatChoice(t, value) {
      return `choice.${value}` in TEXTS ? t(`choice.${value}`) : value;
    }

    /** An unknown total is never shown as 0, and a total that excludes calls is marked as partial. */
    function formatTotal(t, total, excludedCallCount, options) {
      if (total == null) return t("unknown");
      const value = new Intl.NumberFormat("en-US", options).format(total);
      return excludedCallCount ? t("partial", { value }) : value;
    }

    function Select({ t, choices, onChange, ...attributes }) {
      return h(
        "select",
        { ...attributes, onChange: (event) => onChange(event.target.value) },
        choices.map((value) => h("option", { key: value, value }, formatChoice(t, value))),
      );
    }

    function ErrorNotice({ t, error, store }) {
      const [isStarting, setStarting] = useState(false);
      async function startServer() {
        setStarting(true);
        await callHost("startServer");
        await store.refresh();
        setStarting(false);
      }
      return h(
        "span",
        { className: "gearbox-error", role: "alert" },
        t(`error.${error.kind}`),
        error.kind !== "unauthorized" && error.message && ` ${error.message}`,
        error.canStart && h("button", { type: "button", onClick: startServer }, t(isStarting ? "starting" : "start")),
      );
    }

    function GearHelp({ t }) {
      const id = useId();
      const renderGear = (gear) =>
        h(Fragment, { key: gear }, h("dt", null, formatChoice(t, gear)), h("dd", null, t(`help.${gear}`)));
      // React 18 knows no popover attributes, and passes them through only in lower case.
      return h(
        Fragment,
        null,
        h("button", { type: "button", className: "gearbox-help-button", popovertarget: id, "aria-label": t("help") }, "?"),
        h(
          "div",
          { id, popover: "auto", className: "gearbox-help", role: "note", "aria-label": t("help") },
          h("dl", null, ["off", "fast", "max"].map(renderGear)),
          h("p", null, t("help.cache")),
        ),
      );
    }

    function GearSelector({ t, sessionId }) {
      const { error, values, saveSetting } = useSessionStore(sessionId);
      const name = useId();
      const renderGear = (gear) =>
        h(
          "label",
          { key: gear },
          h("input", {
            type: "radio",
            name,
            checked: !error && values.gear === gear,
            disabled: Boolean(error) || !values.gear,
            onChange: () => saveSetting("gear", gear),
          }),
          formatChoice(t, gear),
        );
      return h(
        "div",
        { className: "gearbox gearbox-gear" },
        h("div", { role: "radiogroup", "aria-label": t("gear") }, ["off", "fast", "max"].map(renderGear)),
        h(GearHelp, { t }),
      );
    }

    function SessionChip({ t, metrics, pageUrl }) {
      const { cost, fresh_tokens: freshTokens, cached_tokens: cachedTokens } = metrics;
      const inputTokens = freshTokens == null || cachedTokens == null ? 0 : freshTokens + cachedTokens;
      const costFormat = { style: "currency", currency: "USD", ...(cost && cost < 0.1 && { maximumSignificantDigits: 2 }) };
      const hitRate = inputTokens ? cachedTokens / inputTokens : null;
      const parts = [
        t("cost", { value: formatTotal(t, cost, metrics.unpriced_calls, costFormat) }),
        t("cache", { value: formatTotal(t, hitRate, metrics.calls_without_cached_tokens, { style: "percent" }) }),
        t(metrics.verified ? "checked" : "unchecked"),
      ];
      const attributes = { href: pageUrl, target: "_blank", rel: "noreferrer", title: t("openSession") };
      return h("a", { className: "gearbox-chip", ...attributes }, parts.join(" · "));
    }

    function SessionBar({ t, sessionId, useSession }) {
      const { store, data, error, saveError, values, saveSetting } = useSessionStore(sessionId);
      const isRunning = useSession((session) => session.running);
      useEffect(() => void store.refresh(), [store, isRunning]);
      const renderBar = (...children) => h("div", { className: "gearbox gearbox-bar" }, ...children);
      if (error) return renderBar(h(ErrorNotice, { t, error, store }));
      if (!data) return renderBar();

      const { session, specs, pageUrl, isBypassing } = data;
      const renderSetting = (name, label, noteKey, noteValue) =>
        h(
          "label",
          null,
          t(label),
          h(Select, {
            t,
            "aria-label": t(label),
            title: t(`help.${label}`),
            value: values[name],
            choices: specs[name].choices,
            onChange: (value) => saveSetting(name, value),
          }),
          noteValue && h("span", null, t(noteKey, { value: formatChoice(t, noteValue) })),
        );
      return renderBar(
        renderSetting("effort", "effort", "sent", session.effort_sent),
        renderSetting("strategy", "intent", "detected", session.strategy === "auto" && session.intent),
        session.metrics.model_calls > 0 && h(SessionChip, { t, metrics: session.metrics, pageUrl }),
        isBypassing && h("span", { className: "gearbox-error", role: "alert" }, t("bypassing")),
        saveError && h(ErrorNotice, { t, error: saveError, store }),
      );
    }

    function SettingsPage({ t }) {
      const { store, data, error, saveError, pendingValues } = useStore(settingsStore);
      const [selectedRoute, selectRoute] = useState();
      const renderPage = (...children) =>
        h("section", { className: "gearbox gearbox-settings" }, h("h2", null, "Gearbox"), ...children);
      if (error || !data) return renderPage(error && h(ErrorNotice, { t, error, store }));

      const routeNames = Object.keys(data.routes);
      const route = [selectedRoute, data.defaultRoute, "default"].find((name) => routeNames.includes(name));
      const { defaults, file, read_only: isReadOnly } = data.routes[route];
      const renderRow = (name, help, attributes) =>
        h(
          "label",
          { key: name },
          h("span", null, t(name), help && h("small", null, help)),
          h(Select, { t, "aria-label": t(name), ...attributes }),
        );
      function renderOption([name, key]) {
        const option = defaults.find((candidate) => String(candidate.key) === String(key));
        const readers = new Set(["ocr", option.value, ...routeNames.filter((other) => other !== route)]);
        return renderRow(name, t(`help.${name}`), {
          value: pendingValues[`${route}/${name}`] ?? option.value,
          choices: option.choices ?? [...readers],
          disabled: isReadOnly,
          onChange: (value) => store.saveValue(`${route}/${name}`, value, { route, changes: [{ key, value }] }),
        });
      }
      return renderPage(
        h("p", null, t("settingsSummary")),
        routeNames.length > 1 && renderRow("route", null, { value: route, choices: routeNames, onChange: selectRoute }),
        Object.entries(ROUTE_OPTIONS).map(renderOption),
        isReadOnly && h("p", null, t("readOnly", { value: file })),
        saveError && h(ErrorNotice, { t, error: saveError, store }),
        h("p", null, h("a", { href: data.pageUrl, target: "_blank", rel: "noreferrer" }, t("openDashboard"))),
      );
    }

    function apply(ctx) {
      const selectTexts = (index) =>
        Object.fromEntries(Object.entries(TEXTS).map(([key, texts]) => [key, texts[index]]));
      ctx.effect(() => ctx.locale.register("gearbox", { en: selectTexts(0), zh: selectTexts(1) }));
      ctx.effect(() => {
        const link = Object.assign(document.createElement("link"), { rel: "stylesheet", href: "api/gearbox.css" });
        document.head.append(link);
        return () => link.remove();
      });
      const addToSlot = (name, component, options) =>
        ctx.slots.inject(name, () =>
          ctx.slots.register({ name, id: "gearbox", order: 90, locale: "gearbox", ...options }, component),
        );
      addToSlot("conversation.input.right", GearSelector);
      addToSlot("conversation.input.dock", SessionBar);
      addToSlot("settings.section", SettingsPage, { label: () => "Gearbox" });
    }

    return { inject: ["slots", "locale"], apply };
  },
});
