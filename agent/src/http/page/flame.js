// One workload's stacks as a flame graph, with callers above.

/** @import { Answer, Flame } from "./answer.js" */

import { oneStop } from "./arrows.js";
import { h, printable } from "./dom.js";
import { fileLink, note, searchBox, section, stateOf, tabs } from "./parts.js";
import { chosen, link } from "./place.js";
import { percent, seconds, sum } from "./words.js";

/** Narrower boxes than this share of the width are left out, until a zoom widens them. */
const NARROWEST = 0.002;

/**
 * @typedef {object} Box
 * @property {string} id Made from the names on the way to it, so it outlasts an update.
 * @property {string} name
 * @property {"root" | "wait" | "user" | "kernel"} kind
 * @property {string} colour
 * @property {number} seconds
 * @property {Map<string, Box>} children
 */

/** @param {string} text */
function hash(text) {
  let value = 0x811c9dc5;
  for (let at = 0; at < text.length; at++) value = Math.imul(value ^ text.charCodeAt(at), 0x01000193);
  return (value >>> 0).toString(36);
}

/**
 * Also gives the boxes from the root to the one with the id `zoom`.
 * @param {Answer} answer
 * @param {Flame} flame
 * @param {string | null} zoom
 */
function grow(answer, flame, zoom) {
  /** @type {Box} */
  const root = { id: "", name: "all", kind: "root", colour: "gray", seconds: 0, children: new Map() };
  let path = [root];
  for (const stack of flame.stacks) {
    const colour = stateOf(answer, stack.state)?.colour ?? root.colour;
    const way = [root];
    const descend = (/** @type {string} */ name, /** @type {Box["kind"]} */ kind) => {
      const parent = way.at(-1) ?? root;
      const key = `${kind} ${name}`;
      const box = parent.children.get(key) ?? {
        id: hash(parent.id + key),
        name,
        kind,
        colour,
        seconds: 0,
        children: new Map(),
      };
      parent.children.set(key, box);
      way.push(box);
      if (box.id === zoom) path = [...way];
    };
    descend(stack.state, "wait");
    for (const [name, isKernel] of stack.frames.map((place) => flame.functions[place]).filter((frame) => !!frame)) {
      descend(name, isKernel ? "kernel" : "user");
    }
    way.forEach((box) => (box.seconds += stack.seconds));
  }
  return { root, path };
}

/** @param {Box} box */
function isFound(box) {
  const search = chosen("search")?.trim().toLowerCase();
  return !!search && (box.kind === "user" || box.kind === "kernel") && box.name.toLowerCase().includes(search);
}

/**
 * The time of the stacks that have a function which was searched for. Each counts once.
 * @param {Box} box
 * @returns {number}
 */
function timeFound(box) {
  return isFound(box) ? box.seconds : sum([...box.children.values()].map(timeFound));
}

/**
 * @param {Box} root
 * @param {Box[]} path
 */
function draw(root, path) {
  const focus = path.at(-1) ?? root;
  /** @type {HTMLElement[]} */
  const boxes = [];
  let rows = 0;
  /** @type {(box: Box, row: number, left: number, width: number) => void} */
  const place = (box, row, left, width) => {
    rows = Math.max(rows, row + 1);
    const amount = `${seconds(box.seconds)}, ${percent(box.seconds / root.seconds)}`;
    const attributes = {
      href: link({ zoom: box.id }),
      tabindex: -1,
      "data-key": box.id,
      title: `${printable(box.name)}\n${amount}`,
      style: `--c:${box.colour};--row:${String(row)};left:${(100 * left).toFixed(3)}%;width:${(100 * width).toFixed(3)}%`,
    };
    const isHeading = box.kind === "root" || box.kind === "wait";
    const tag = `a.${box.kind}${isFound(box) ? ".found" : ""}`;
    boxes.push(h(tag, attributes, width > 0.02 && box.name, isHeading && width > 0.1 && ` · ${amount}`));
  };
  /** @type {(box: Box, row: number, left: number) => void} */
  const spread = (box, row, left) => {
    for (const child of [...box.children.values()].sort((a, b) => a.name.localeCompare(b.name))) {
      const width = child.seconds / focus.seconds;
      if (width >= NARROWEST) {
        place(child, row, left, width);
        spread(child, row + 1, left);
      }
      left += width;
    }
  };
  path.forEach((box, row) => place(box, row, 0, 1));
  spread(focus, path.length, 0);
  return h("div.flame.arrows", { ...oneStop("Flame graph"), style: `--rows:${String(rows)}` }, boxes);
}

/**
 * @param {Answer} answer
 * @param {Flame} flame
 */
export function flameGraph(answer, flame) {
  const title = "Flame graph";
  if (answer.agent?.has_stacks === false) {
    return section(
      "flame",
      title,
      [],
      note("The agent keeps no stacks. Set ", h("code", {}, "collectors.offcpu.stacks = true"), "."),
    );
  }
  const { root, path } = grow(answer, flame, chosen("zoom"));
  const classes = { working: "Running", stalled: "Stalled", waiting: "Waiting", idle: "Idle", all: "All" };
  const controls = [
    h("span.hint", {}, "Callers above, kernel frames fainter. Click to zoom"),
    searchBox("search", "Find a function"),
    h("nav.tabs", {}, tabs("state", flame.states, classes, { zoom: null })),
  ];
  if (root.seconds <= 0) {
    return section(
      "flame",
      title,
      controls,
      note("No such stacks in this stretch. Past 15 minutes, only workloads that were in trouble have any."),
    );
  }
  const file = (/** @type {string} */ name, /** @type {string} */ label) =>
    h("a", { href: fileLink(answer, name, { state: flame.states }), download: name }, label);
  const found =
    chosen("search") && `“${chosen("search") ?? ""}” is in ${percent(timeFound(root) / root.seconds)} of this time. `;
  const downloads = note(found, "Save as ", file("offcpu.svg", "SVG"), " or ", file("offcpu.pb.gz", "pprof"));
  return section("flame", title, controls, draw(root, path), downloads);
}
