// Makes and updates elements. Strings only ever become text nodes and attribute values.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | false | null | undefined>} Attributes */

/**
 * Escapes what would be invisible, or would reorder a line. Workloads choose their own names.
 * @param {string} text
 */
export function printable(text) {
  return text.replace(
    /[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu,
    (character) => `\\u{${character.charCodeAt(0).toString(16)}}`,
  );
}

/**
 * @param {string} tag Such as `td.number.faint`: an element's name, and its classes.
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const [name = "div", ...classes] = tag.split(".");
  const element = document.createElement(name);
  if (classes.length) element.className = classes.join(" ");
  for (const [key, value] of Object.entries(attributes)) {
    if (value || value === 0) set(element, key, String(value));
  }
  for (const child of children.flat()) {
    if (child) element.append(typeof child === "string" ? printable(child) : child);
  }
  return element;
}

/**
 * @param {HTMLElement} element
 * @param {string} key
 * @param {string} value
 */
function set(element, key, value) {
  // The content security policy allows styles only by this road.
  if (key === "style") element.style.cssText = value;
  else element.setAttribute(key, value);
}

/**
 * Gives `parent` these children, changing only what differs, so that focus and hover stay.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function update(parent, children) {
  const [old, fresh] = [[...parent.childNodes], [...h("div", {}, children).childNodes]];
  old.slice(fresh.length).forEach((node) => node.remove());
  fresh.forEach((node, index) => {
    const was = old[index];
    if (!was) parent.append(node);
    else if (was.isEqualNode(node)) return;
    else if (was instanceof HTMLElement && node instanceof HTMLElement && was.tagName === node.tagName) {
      for (const key of was.getAttributeNames()) {
        if (!node.hasAttribute(key)) was.removeAttribute(key);
      }
      for (const { name, value } of node.attributes) {
        if (was.getAttribute(name) !== value) set(was, name, value);
      }
      update(was, [...node.childNodes]);
    } else was.replaceWith(node);
  });
}

/**
 * An element of index.html.
 * @param {string} selector
 */
export function find(selector) {
  const element = document.querySelector(selector);
  if (!(element instanceof HTMLElement)) throw new Error(`the page has no ${selector}`);
  return element;
}
