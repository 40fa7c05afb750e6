// Views are functions that return elements. Strings only ever become text nodes.

const SVG_TAGS = new Set(["svg", "path"]);

/** An element, as in `h("a.button", {href}, "Open")`. Children that are null or false are skipped. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = (element.handlers ??= {})[name] = value;
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (name.startsWith("aria-")) element.setAttribute(name, value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

/** Change `old` to look like `fresh`, in place, so that focus, selection and scrolling survive. */
function morph(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    // Whether a <details> is open is the reader's choice.
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) === value) continue;
    // The content security policy forbids the style attribute, but not the style object.
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  for (const name in { ...old.handlers, ...fresh.handlers }) old[name] = fresh[name];
  old.handlers = fresh.handlers;
  fill(old, [...fresh.childNodes]);
}

function fill(parent, children) {
  const present = [...parent.childNodes];
  children.forEach((child, i) => (present[i] ? morph(present[i], child) : parent.append(child)));
  for (const extra of present.slice(children.length)) extra.remove();
}

const mounted = new Map();
let frameDue = false;

/** Keep the element with this id showing `view()`. */
export function mount(id, view) {
  mounted.set(document.getElementById(id), view);
  redraw();
}

export function redraw() {
  if (frameDue) return;
  frameDue = true;
  requestAnimationFrame(() => {
    frameDue = false;
    for (const [root, view] of mounted) fill(root, [...h("div", view()).childNodes]);
  });
}

export function update(state, changes) {
  Object.assign(state, changes);
  redraw();
}
