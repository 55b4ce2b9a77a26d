// Creates elements and patches the DOM, preserving focus and input state.
// Strings become text nodes, so they are never parsed as HTML.

const SVG_TAGS = new Set(["svg", "g", "rect", "path", "title"]);
const STATE_PROPERTIES = new Set(["value", "checked"]);

/** `h("a.button", {href, onclick}, "text")`. `key` identifies an element among its siblings. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const props = children[0]?.constructor === Object ? children.shift() : {};
  if (classes.length) node.classList.add(...classes);
  node.append(...flattenChildren(children));
  node.props = props;
  for (const [name, value] of Object.entries(props)) {
    if (name.startsWith("on") || STATE_PROPERTIES.has(name)) node[name] = value;
    else if (name !== "key" && value !== false && value != null) node.setAttribute(name, value);
  }
  return node;
}

export function patchChildren(parent, children) {
  const unusedNodes = Map.groupBy(parent.childNodes, getNodeKey);
  const nodes = flattenChildren(children).map((child) => {
    const targetNode = child instanceof Node ? child : new Text(child);
    const node = unusedNodes.get(getNodeKey(targetNode))?.shift();
    return node ? patchNode(node, targetNode) : targetNode;
  });
  for (const node of [...unusedNodes.values()].flat()) node.remove();
  // Moving an element blurs it, so only the focused element's siblings are moved.
  let nextNode = null;
  for (const node of nodes.toReversed()) {
    const needsMove = node.parentNode !== parent || node.nextSibling !== nextNode;
    if (needsMove && !node.contains(document.activeElement)) parent.insertBefore(node, nextNode);
    nextNode = node;
  }
}

function flattenChildren(children) {
  return children.flat(Infinity).filter((child) => child !== false && child !== "" && child != null);
}

function getNodeKey(node) {
  return `${node.nodeName} ${node.classList?.[0]} ${node.props?.key}`;
}

function patchNode(node, targetNode) {
  if (node instanceof Text) {
    if (node.data !== targetNode.data) node.data = targetNode.data;
    return node;
  }
  // The user controls the `open` attribute of <details>.
  for (const name of new Set([...node.getAttributeNames(), ...targetNode.getAttributeNames()])) {
    const value = targetNode.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  patchChildren(node, [...targetNode.childNodes]);
  for (const name of Object.keys({ ...node.props, ...targetNode.props })) {
    const value = targetNode.props[name];
    const isBeingEdited = node === document.activeElement && value === node.props[name];
    if (name.startsWith("on") || (STATE_PROPERTIES.has(name) && !isBeingEdited && node[name] !== value))
      node[name] = value;
  }
  node.props = targetNode.props;
  return node;
}
