// The last 15 minutes as bars, in which a stretch is chosen.

/** @import { Answer, Bar, State } from "./answer.js" */

import { h } from "./dom.js";
import { legend, section, statesIn, timeIn } from "./parts.js";
import { chosen, link } from "./place.js";
import { clock, percent, sum } from "./words.js";

const LONGEST = 900;
/** A young agent's timeline is shorter, so that its few bars can be seen. */
const SHORTEST = 180;

/**
 * @param {string | undefined} from
 * @param {string | undefined} to
 */
function linkToStretch(from, to) {
  return link({ since: null, from: from ?? null, to: to ?? null });
}

/**
 * The least of 1, 2, 5, 10 and so on that holds this.
 * @param {number} value
 */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 5].find((step) => step * unit >= value) ?? 10);
}

/**
 * @param {Answer} answer
 * @param {Bar[]} bars
 * @param {State[]} states
 * @param {(rate: number) => string} describe Puts seconds a second into words.
 */
function chart(answer, bars, states, describe) {
  const width = Math.min(LONGEST, Math.max(SHORTEST, answer.now - (bars[0]?.start ?? answer.now)));
  const left = answer.now - width;
  const x = (/** @type {number} */ time) => (100 * Math.max(0, time - left)) / width;
  const rate = (/** @type {Bar} */ bar, /** @type {State[]} */ part) =>
    timeIn(bar.seconds, part) / Math.max(bar.end - bar.start, 0.1);
  const shown = bars.filter((bar) => bar.end > left);
  const top = roundUp(Math.max(0.1, ...shown.map((bar) => rate(bar, states))));
  const inside = new Set(chosenBars(answer, bars));

  const columns = shown.map((bar) => {
    // The agent takes every period that a stretch reaches into, so an instant names one.
    const middle = ((bar.start + bar.end) / 2).toFixed(2);
    const present = states.filter((state) => rate(bar, [state]) >= top / 200);
    const lines = present.map((state) => `${state.name}: ${describe(rate(bar, [state]))}`);
    const attributes = {
      href: linkToStretch(middle, middle),
      title: [`${clock(bar.start)} to ${clock(bar.end)}`, ...lines].join("\n"),
      draggable: "false",
      "data-middle": middle,
      style: `left:${x(bar.start).toFixed(2)}%;right:${(100 - x(bar.end)).toFixed(2)}%`,
    };
    const pieces = present.map((state) =>
      h("i", { style: `--c:${state.colour};height:${((100 * rate(bar, [state])) / top).toFixed(1)}%` }),
    );
    return h(inside.has(bar) ? "a.chosen" : "a", attributes, pieces);
  });

  const step = width > 420 ? 180 : 60;
  const ticks = [];
  for (let time = Math.ceil(left / step) * step; time < answer.now; time += step) {
    if (x(time) > 4 && x(time) < 96) {
      ticks.push(h("span", { style: `left:${x(time).toFixed(2)}%` }, clock(time).slice(0, 5)));
    }
  }
  return [h("div.plot", {}, h("span.top", {}, describe(top)), columns), h("div.axis", {}, ticks)];
}

/**
 * Those that the rest of the page is about.
 * @param {Answer} answer
 * @param {Bar[]} bars
 */
function chosenBars(answer, bars) {
  const [from, to] = answer.stretch ?? [0, 0];
  return bars.filter(({ start, end }) => (start + end) / 2 >= from && (start + end) / 2 <= to);
}

/** @param {Answer} answer */
function pressureStates(answer) {
  return answer.states.filter((state) => ["runqueue", "memory", "io"].includes(state.name));
}

/** @param {State} state One of pressure, by the kernel's name for it. */
function resource(state) {
  return state.name.replace("runqueue", "cpu");
}

/**
 * Such as "cpu 12%, memory 0%, io 3%", for the chosen stretch.
 * @param {Answer} answer
 */
export function pressure(answer) {
  const bars = chosenBars(answer, answer.pressure);
  const length = sum(bars.map((bar) => bar.end - bar.start));
  if (length < 0.5) return null;
  const shares = pressureStates(answer).map((state) => {
    const time = sum(bars.map((bar) => timeIn(bar.seconds, [state])));
    return `${resource(state)} ${percent(Math.min(1, time / length))}`;
  });
  return shares.join(", ");
}

/** @param {Answer} answer */
export function timeline(answer) {
  const hint = h("span.hint", {}, "Click a bar, or drag over several");
  if (answer.timeline.length) {
    const states = statesIn(answer, "stalled");
    const threads = (/** @type {number} */ rate) =>
      `${String(Number(rate.toPrecision(2)))} thread${rate === 1 ? "" : "s"}`;
    const title = chosen("workload") ? "Its stalled threads" : "Stalled threads";
    return section("timeline", title, [hint, legend(states)], chart(answer, answer.timeline, states, threads));
  }
  if (!answer.pressure.length) return null;
  const states = pressureStates(answer);
  return section(
    "timeline",
    "Pressure on the node",
    [hint, legend(states, resource)],
    chart(answer, answer.pressure, states, percent),
  );
}

/** Lets a drag over the bars choose a stretch. Returns a function that says whether one is going on. */
export function watchDrags() {
  /** @type {HTMLElement | undefined} */
  let first;
  const bars = () => [...document.querySelectorAll(".plot a")].filter((bar) => bar instanceof HTMLElement);
  const covered = (/** @type {PointerEvent} */ event) => {
    const all = bars();
    const last = Math.max(
      0,
      all.findLastIndex((bar) => bar.getBoundingClientRect().left <= event.clientX),
    );
    const start = first ? all.indexOf(first) : -1;
    return start < 0 ? [] : all.slice(Math.min(start, last), Math.max(start, last) + 1);
  };
  addEventListener("pointerdown", ({ target, button }) => {
    first = bars().find((bar) => button === 0 && target instanceof Node && bar.contains(target));
  });
  addEventListener("pointermove", (event) => {
    if (!first) return;
    const chosen = covered(event);
    bars().forEach((bar) => bar.classList.toggle("chosen", chosen.includes(bar)));
  });
  addEventListener("pointerup", (event) => {
    const chosen = covered(event);
    first = undefined;
    if (chosen.length > 1) location.hash = linkToStretch(chosen[0]?.dataset.middle, chosen.at(-1)?.dataset.middle);
  });
  addEventListener("pointercancel", () => (first = undefined));
  return () => first !== undefined;
}
