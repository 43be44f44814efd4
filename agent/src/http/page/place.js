// What the reader has chosen. It is all in the address, so links and the back button work.

/** These go to the agent. */
const ASKED = ["since", "from", "to", "scale", "node", "workload", "find", "order", "state"];

/** @typedef {Record<string, string | null>} Changes A `null` or empty value is taken out. */

/** @param {string} key */
export function chosen(key) {
  return new URLSearchParams(location.hash.slice(1)).get(key);
}

/** How far back a live view looks; `null` for a fixed stretch. */
export function since() {
  return chosen("from") ? null : (chosen("since") ?? "30s");
}

/**
 * The present address, with changes.
 * @param {Changes} changes
 */
export function link(changes) {
  const place = new URLSearchParams(location.hash.slice(1));
  for (const [key, value] of Object.entries(changes)) {
    if (value) place.set(key, value);
    else place.delete(key);
  }
  return `#${place.toString()}`;
}

/**
 * @param {string | null} workload `null` is all of them.
 * @param {string | null} node In a recording of several.
 */
export function linkTo(workload, node = chosen("node")) {
  return link({ workload, node, state: null, zoom: null, search: null });
}

/**
 * The agent takes every period that a stretch reaches into, so this one stays clear of its neighbours.
 * @param {number} start
 * @param {number} end
 */
export function stretchOf(start, end) {
  const margin = Math.min(0.1, (end - start) / 2);
  return { since: null, from: (start + margin).toFixed(3), to: (end - margin).toFixed(3) };
}

/** @param {Changes} changes */
export function query(changes = {}) {
  const asked = new URLSearchParams();
  /** @type {Changes} */
  const fixed = { since: since(), ...changes };
  for (const key of ASKED) {
    const value = key in fixed ? fixed[key] : chosen(key);
    if (value) asked.set(key, value);
  }
  return asked.toString();
}
