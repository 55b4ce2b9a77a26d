// A view's filters are parameters of the URL fragment, so that Back and a reload restore them.

export function getViewParameters() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

/** Returns a fragment such as `#sessions&q=parser`. Empty values are omitted. */
export function buildViewHash(viewName, parameters) {
  const entries = Object.entries(parameters).filter(([name, value]) => value && name !== viewName);
  return [`#${viewName}`, String(new URLSearchParams(entries))].filter(Boolean).join("&");
}
