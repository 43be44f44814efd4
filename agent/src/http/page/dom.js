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
 * What an element stands for, wherever in its list it is.
 * @param {Node} node
 */
function keyOf(node) {
  return node instanceof HTMLElement ? `${node.tagName} ${node.dataset.key ?? node.id}` : "";
}

/**
 * @param {Element} parent
 * @param {Node[]} fresh
 */
function reconcile(parent, fresh) {
  /** @type {Map<string, Node[]>} */
  const unused = new Map();
  for (const node of parent.childNodes) {
    const alike = unused.get(keyOf(node)) ?? [];
    unused.set(keyOf(node), alike);
    alike.push(node);
  }
  const nodes = fresh.map((node) => {
    const was = unused.get(keyOf(node))?.shift();
    if (!was || was.isEqualNode(node)) return was ?? node;
    if (!(was instanceof HTMLElement && node instanceof HTMLElement)) return node;
    for (const key of was.getAttributeNames()) {
      if (!node.hasAttribute(key)) was.removeAttribute(key);
    }
    for (const { name, value } of node.attributes) {
      if (was.getAttribute(name) !== value) set(was, name, value);
    }
    reconcile(was, [...node.childNodes]);
    return was;
  });
  const kept = new Set(nodes);
  [...parent.childNodes].filter((node) => !kept.has(node)).forEach((node) => node.remove());
  /** @type {Node | null} */
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * Gives `parent` these children, changing only what differs. An element with a `data-key` or an id
 * moves with what it stands for, and takes the focus along.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function update(parent, children) {
  const focused = document.activeElement;
  reconcile(parent, [...h("div", {}, children).childNodes]);
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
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
