// The history as bars, with its incidents and gaps. A stretch is chosen here.

/** @import { Answer, Bar, Incident, State, Timeline } from "./answer.js" */

import { oneStop } from "./arrows.js";
import { h } from "./dom.js";
import { legend, note, section, statesIn, tabs, timeIn } from "./parts.js";
import { chosen, link, stretchOf } from "./place.js";
import { clock, count, day, percent, span } from "./words.js";

const SCALES = [
  { value: "15m", label: "15 min", seconds: 900 },
  { value: "3h", label: "3 h", seconds: 10_800 },
];
const TICK_STEPS = [60, 180, 600, 1800, 3600, 10_800, 21_600, 86_400, 604_800];
const LANES = 3;
const FIRST_INCIDENTS = 3;

/**
 * The least of 1, 2, 5, 10 and so on that holds this.
 * @param {number} value
 */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 5].find((step) => step * unit >= value) ?? 10);
}

/**
 * Where an instant is, in percent of the width.
 * @param {Timeline} timeline
 * @param {number} time
 */
function x({ window: [left, right] }, time) {
  return 100 * Math.min(1, Math.max(0, (time - left) / (right - left)));
}

/**
 * @param {Timeline} timeline
 * @param {number} start
 * @param {number} end
 */
function place(timeline, start, end) {
  return `left:${x(timeline, start).toFixed(2)}%;right:${(100 - x(timeline, end)).toFixed(2)}%`;
}

/** @param {Timeline} timeline */
function axis(timeline) {
  const [left, right] = timeline.window;
  const step = TICK_STEPS.find((step) => (right - left) / step <= 6) ?? right - left;
  const zone = 60 * new Date(left * 1000).getTimezoneOffset();
  const ticks = [];
  for (let time = Math.ceil((left - zone) / step) * step + zone; time < right; time += step) {
    const label = clock(time) === "00:00:00" || step >= 86_400 ? day(time) : clock(time).slice(0, 5);
    const at = x(timeline, time);
    if (at > 4 && at < 96) ticks.push(h("span", { style: `left:${at.toFixed(2)}%` }, label));
  }
  return h("div.axis", {}, ticks);
}

/** @param {Timeline} timeline Those that overlap go into different lanes. */
function marks(timeline) {
  const ends = Array.from({ length: LANES }, () => 0);
  return timeline.incidents.toReversed().map(({ start, end, workload, summary }) => {
    const free = ends.findIndex((last) => last <= start);
    const lane = free < 0 ? ends.indexOf(Math.min(...ends)) : free;
    ends[lane] = end;
    return h("a.incident", {
      href: link(stretchOf(start, end)),
      title: `${span(start, end)}\n${summary}`,
      tabindex: -1,
      "data-key": `${String(Math.round(start))} ${workload}`,
      style: `--lane:${String(LANES - 1 - lane)};${place(timeline, start, end)}`,
    });
  });
}

/**
 * @param {Answer} answer
 * @param {Timeline} timeline
 * @param {State[]} states
 * @param {(rate: number) => string} describe Puts seconds a second into words.
 */
function plot(answer, timeline, states, describe) {
  const rate = (/** @type {Bar} */ bar, /** @type {State[]} */ part) =>
    timeIn(bar.seconds, part) / Math.max(bar.end - bar.start, 0.1);
  const top = roundUp(Math.max(0.1, ...timeline.bars.map((bar) => rate(bar, states))));
  const [from, to] = answer.stretch ?? [0, 0];
  const columns = timeline.bars.map((bar) => {
    const present = states.filter((state) => rate(bar, [state]) >= top / 200);
    const lines = present.map((state) => `${state.name}: ${describe(rate(bar, [state]))}`);
    const attributes = {
      href: link(stretchOf(bar.start, bar.end)),
      title: [span(bar.start, bar.end), ...lines].join("\n"),
      draggable: "false",
      tabindex: -1,
      "data-key": Math.round(bar.start),
      "data-start": bar.start,
      "data-end": bar.end,
      style: place(timeline, bar.start, bar.end),
    };
    const pieces = present.map((state) =>
      h("i", { style: `--c:${state.colour};height:${((100 * rate(bar, [state])) / top).toFixed(1)}%` }),
    );
    const shared = Math.min(bar.end, to) - Math.max(bar.start, from);
    return h(
      shared > Math.min(bar.end - bar.start, to - from) / 2 ? "a.column.chosen" : "a.column",
      attributes,
      pieces,
    );
  });
  const gaps = timeline.gaps.map(([start, end]) =>
    h("div.gap", { title: `Not measured: ${span(start, end)}`, style: place(timeline, start, end) }),
  );
  return h("div.plot.arrows", oneStop("Timeline"), h("span.top", {}, describe(top)), gaps, columns, marks(timeline));
}

/** @param {number} rate */
function threads(rate) {
  return `${String(Number(rate.toPrecision(2)))} stalled thread${rate === 1 ? "" : "s"}`;
}

/** @param {Answer} answer */
export function timeline(answer) {
  const { timeline } = answer;
  if (!timeline) return null;
  const stalled = statesIn(answer, "stalled");
  const pressure = stalled.filter((state) => ["runqueue", "memory", "io"].includes(state.name));
  const states = timeline.is_pressure ? pressure : stalled;
  const scales = SCALES.filter(({ seconds }) => answer.now - timeline.oldest[0] > 1.1 * seconds);
  const labels = Object.fromEntries(scales.map(({ value, label }) => [value, label]));
  const zoom = scales.length > 0 && tabs("scale", chosen("scale") ?? "", { ...labels, "": "All" });
  return section(
    "timeline",
    timeline.is_pressure ? "Pressure on the node" : "Timeline",
    [
      h("span.hint", {}, "Click a bar or an incident, or drag over bars"),
      h("nav.tabs", { "aria-label": "Zoom" }, zoom),
    ],
    plot(answer, timeline, states, timeline.is_pressure ? percent : threads),
    axis(timeline),
    h(
      "div.foot",
      {},
      legend(states, (state) => (timeline.is_pressure ? state.name.replace("runqueue", "cpu") : state.name)),
      h("div.legend", {}, h("span.key.incident", {}, "incident"), h("span.key.gap", {}, "not measured")),
    ),
    timeline.problem && note(`Note: ${timeline.problem}.`),
  );
}

/** @param {Incident} incident */
function incidentLine({ start, end, ongoing, workload, summary }) {
  return h(
    "li",
    { "data-key": `${String(Math.round(start))} ${workload}` },
    h("a.when", { href: link(stretchOf(start, end)) }, span(start, end)),
    h("span", {}, summary, " ", ongoing && h("span.mark.bad", {}, "goes on")),
  );
}

/** @param {Answer} answer */
export function incidents({ timeline }) {
  if (!timeline?.incidents.length) return null;
  const shown = timeline.incidents.slice(0, chosen("incidents") ? undefined : FIRST_INCIDENTS);
  const rest = timeline.incident_count - shown.length;
  const more = shown.length < timeline.incidents.length && h("a", { href: link({ incidents: "all" }) }, "Show more");
  return section(
    "incidents",
    "Incidents",
    [h("span.hint", {}, "In the timeline, the latest first")],
    h("ul", {}, shown.map(incidentLine)),
    rest > 0 && note(`And ${count(rest, "other")}. `, more),
  );
}

/** @param {HTMLElement[]} bars In their order. */
function choose(bars) {
  location.hash = link(stretchOf(Number(bars[0]?.dataset.start), Number(bars.at(-1)?.dataset.end)));
}

/**
 * Lets a drag over the bars choose a stretch, and Shift widen one.
 * Returns a function that says whether a drag is going on.
 */
export function watchDrags() {
  /** @type {HTMLElement | undefined} */
  let first;
  const bars = () => [...document.querySelectorAll(".plot .column")].filter((bar) => bar instanceof HTMLElement);
  const barOf = (/** @type {EventTarget | null} */ target) =>
    bars().find((bar) => target instanceof Node && bar.contains(target));
  const covered = (/** @type {PointerEvent} */ event) => {
    const all = bars();
    const last = Math.max(
      0,
      all.findLastIndex((bar) => bar.getBoundingClientRect().left <= event.clientX),
    );
    const start = first ? all.indexOf(first) : -1;
    return start < 0 ? [] : all.slice(Math.min(start, last), Math.max(start, last) + 1);
  };
  addEventListener("pointerdown", ({ target, button, shiftKey }) => {
    first = button === 0 && !shiftKey ? barOf(target) : undefined;
  });
  addEventListener("pointermove", (event) => {
    if (!first) return;
    const chosen = covered(event);
    bars().forEach((bar) => bar.classList.toggle("chosen", chosen.includes(bar)));
  });
  addEventListener("pointerup", (event) => {
    const chosen = covered(event);
    first = undefined;
    if (chosen.length > 1) choose(chosen);
  });
  addEventListener("pointercancel", () => (first = undefined));
  addEventListener("click", (event) => {
    const clicked = barOf(event.target);
    if (!clicked || !event.shiftKey) return;
    event.preventDefault();
    choose(bars().filter((bar) => bar === clicked || bar.matches(".chosen")));
  });
  return () => first !== undefined;
}
