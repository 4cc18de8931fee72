// Building and updating elements. Text only ever becomes a text node, so users' text stays text.

const HANDLERS = ["onclick", "onchange", "oninput"];

const nodes = (children) =>
  children
    .flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));

// h("a.button.primary", { href }, "Text"). The attributes may be left out.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  if (classes.length) element.className = classes.filter(Boolean).join(" ");
  if (tag === "button") element.type = "button";
  for (const [name, value] of Object.entries(attributes)) {
    if (value === false || value == null) continue;
    // The content security policy refuses a style attribute, but not a style set by script.
    if (name === "style") for (const rule of Object.entries(value)) element.style.setProperty(...rule);
    else if (name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
}

export const fill = (parent, ...children) => parent.replaceChildren(...nodes(children));

// Like `fill`, but changes only what differs, so that focus, selection and scroll outlive a live update.
export function patch(parent, ...children) {
  const wanted = nodes(children);
  wanted.forEach((next, at) => {
    const old = parent.childNodes[at];
    if (!old) parent.append(next);
    else if (old.nodeName !== next.nodeName) old.replaceWith(next);
    else if (old instanceof Element) patchElement(old, next);
    else if (old.data !== next.data) old.data = next.data;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function patchElement(old, next) {
  for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === "style") old.style.cssText = next.style.cssText;
    else old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = next[name];
  const choice = next instanceof HTMLSelectElement && next.selectedIndex;
  patch(old, ...next.childNodes);
  if (choice !== false && old.selectedIndex !== choice) old.selectedIndex = choice;
}
