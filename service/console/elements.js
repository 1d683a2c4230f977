// Making elements. A string child becomes a text node, so no name is ever read as markup.

export const byId = (id) => document.getElementById(id);

export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Set an element's text only if it differs, which spares the layout and a screen reader's ear. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** An element that has nothing to say is hidden. */
export function showText(element, text) {
  element.hidden = !text;
  setText(element, text || "");
}

/** Unlike `disabled`, this leaves the keyboard's focus on a button that has just done its last job. */
export function setEnabled(button, enabled) {
  button.setAttribute("aria-disabled", !enabled);
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else element.setAttribute(name, value);
  }
  element.append(...children);
  return element;
}
