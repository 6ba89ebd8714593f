// Building elements. A string always becomes a text node, so nothing from a log is ever read as markup.

function build(create, selector, parts) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  if (classes.length) element.classList.add(...classes);
  const attributes = parts[0]?.constructor === Object ? parts.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") for (const entry of Object.entries(value)) element.style.setProperty(...entry);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, parts);
}

/** `h("a.tag", {href}, "text", [more, children])`. Children that are null, false or empty are left out. */
export const h = (selector, ...parts) => build((tag) => document.createElement(tag), selector, parts);

export const svg = (selector, ...parts) =>
  build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), selector, parts);

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

const identity = (element) => element.getAttribute("href") ?? element.getAttribute("aria-label");

/** Like `fill`, but the keyboard's focus passes to the new element that stands for the same thing. */
export function refill(element, ...children) {
  const nodes = children.flat(Infinity);
  if (nodes.length === element.childNodes.length && nodes.every((node, n) => node === element.childNodes[n]))
    return;
  const focused = element.contains(document.activeElement) && identity(document.activeElement);
  fill(element, children);
  if (!focused) return;
  const candidates = [...element.querySelectorAll("[href], [aria-label]")];
  candidates.find((candidate) => identity(candidate) === focused)?.focus({ preventScroll: true });
}
