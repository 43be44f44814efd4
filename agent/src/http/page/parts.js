// Pieces that several sections use.

/** @import { Answer, Seconds, State } from "./answer.js" */
/** @import { Child } from "./dom.js" */

import { h } from "./dom.js";
import { link, linkTo, query, stretchOf } from "./place.js";
import { seconds, sum } from "./words.js";

/**
 * @param {string} id
 * @param {string} title
 * @param {Child[]} beside What goes in the heading's line.
 * @param {(Child | Child[])[]} body
 */
export function section(id, title, beside, ...body) {
  return h("section", { id }, h("div.heading", {}, h("h2", {}, title), beside), ...body);
}

/** @param {(Child | Child[])[]} text */
export function note(...text) {
  return h("p.note", {}, ...text);
}

/**
 * Links that set one key of the address.
 * @param {string} key
 * @param {string} current
 * @param {Record<string, string>} labels By value.
 * @param {Record<string, null>} cleared
 */
export function tabs(key, current, labels, cleared = {}) {
  return Object.entries(labels).map(([value, label]) =>
    h("a", { href: link({ ...cleared, [key]: value }), "aria-current": value === current && "true" }, label),
  );
}

/**
 * A name that can break after its slashes. Its telling part, a pod or a path's end, stands out.
 * @param {string} name
 */
export function nameOf(name) {
  const steps = name.split("/");
  const telling = name.startsWith("/") ? steps.length - 1 : Math.min(1, steps.length - 1);
  const parts = steps.map((step, index) => [
    index > 0 && h("span", {}, "/", h("wbr")),
    h(index === telling ? "b" : "span", {}, step),
  ]);
  return h("bdi.name", {}, parts.flat());
}

/** @param {string} name */
export function workloadLink(name) {
  return h("a.workload", { href: linkTo(name), "data-key": name }, nameOf(name));
}

/**
 * The address of a file about the stretch on screen, however long ago that was live.
 * @param {Answer} answer
 * @param {string} name
 * @param {Record<string, string>} changes
 */
export function fileLink(answer, name, changes = {}) {
  return `page/${name}?${query({ ...(answer.stretch && stretchOf(...answer.stretch)), ...changes })}`;
}

/**
 * A search box that sets one key of the address.
 * @param {string} key
 * @param {string} label
 */
export function searchBox(key, label) {
  return h("input", { id: key, type: "search", placeholder: label, "aria-label": label });
}

/**
 * @param {Answer} answer
 * @param {string | null} name
 */
export function stateOf(answer, name) {
  return answer.states.find((state) => state.name === name);
}

/**
 * The states of these classes, in the order of the classes.
 * @param {Answer} answer
 * @param {string[]} classes
 */
export function statesIn(answer, ...classes) {
  return classes.flatMap((name) => answer.states.filter((state) => state.class === name));
}

/**
 * @param {Seconds} times
 * @param {State[]} states
 */
export function timeIn(times, states) {
  return sum(states.map((state) => times[state.name] ?? 0));
}

/**
 * @param {State | undefined} state
 * @param {string} [label]
 */
export function badge(state, label) {
  return state && h("span.state", { title: state.meaning, style: `--c:${state.colour}` }, label ?? state.name);
}

/**
 * A bar with a piece for each state.
 * @param {Seconds} times
 * @param {State[]} states
 * @param {number} full The time that fills the bar.
 */
export function bar(times, states, full) {
  const pieces = states.flatMap(({ name, meaning, colour }) => {
    const time = times[name];
    if (!time) return [];
    const style = `--c:${colour};width:${((100 * time) / full).toFixed(2)}%`;
    return h("i", { title: `${name}: ${seconds(time)} ${meaning}`, style });
  });
  const label = pieces.map((piece) => piece.title).join("; ");
  return h("div.bar", { role: "img", "aria-label": label }, pieces);
}

/**
 * @param {State[]} states
 * @param {(state: State) => string} label
 */
export function legend(states, label = (state) => state.name) {
  return h(
    "div.legend",
    {},
    states.map((state) => badge(state, label(state))),
  );
}
