// A pi extension that points the provider `name` at Gearbox. pi.py appends the default export.

export function registerGearbox(pi, { name, provider, modelId, contextWindow }) {
  if (provider) pi.registerProvider(name, provider);

  // pi withholds images from a text-only model, so Gearbox could not convert them to text.
  const updateModel = (_event, { model }) => {
    if (model?.provider !== name) return;
    model.input = [...new Set([...model.input, "image"])];
    if (contextWindow && model.id === modelId) model.contextWindow = contextWindow;
  };
  pi.on("session_start", updateModel);
  pi.on("before_agent_start", updateModel);

  pi.on("before_provider_headers", ({ headers }, { model, sessionManager }) => {
    if (model?.provider === name) headers["x-gearbox-session"] = sessionManager.getSessionId();
  });
}
