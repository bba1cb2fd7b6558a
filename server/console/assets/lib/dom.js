// Builds elements. Whatever is not an element becomes a text node, so data is never markup.

const isShown = (child) => child != null && child !== false && child !== "";
const nodes = (children) => children.flat(Infinity).filter(isShown);

function build(create, name, rest) {
  const [tag, ...classes] = name.split(".");
  const element = create(tag || "div");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value === true) element.setAttribute(key, "");
    else if (value != null && value !== false) element.setAttribute(key, value);
  }
  element.classList.add(...classes.filter(Boolean));
  return fill(element, rest);
}

/** h("p.muted", {title: "..."}, "text", child). The attributes are optional. */
export const h = (name, ...rest) => build((tag) => document.createElement(tag), name, rest);

export const svg = (name, ...rest) =>
  build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), name, rest);

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of nodes(children)) element.append(child);
  return element;
}

let lastId = 0;
export const newId = () => `e${++lastId}`;

/** Redraws, and gives the focus back to the element that has the same `data-key`. */
export function refill(element, ...children) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  fill(element, children);
  if (key) element.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus();
  return element;
}

export function debounced(work, milliseconds = 250) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(work, milliseconds);
  };
}
