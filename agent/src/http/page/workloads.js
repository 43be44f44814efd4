// Where workloads' time went, and behind whom they waited.

/** @import { Answer, Blame, Workload } from "./answer.js" */

import { h } from "./dom.js";
import {
  badge,
  bar,
  legend,
  nameOf,
  note,
  searchBox,
  section,
  stateOf,
  statesIn,
  tabs,
  timeIn,
  workloadLink,
} from "./parts.js";
import { chosen, link } from "./place.js";
import { count, percent, seconds } from "./words.js";

/** Rows that are shown until more are asked for. */
const FIRST_ROWS = 12;

/**
 * @param {string} order
 * @param {string} label
 * @param {string} title
 */
function sorter(order, label, title) {
  const isChosen = (chosen("order") ?? "time") === order;
  return h("th.number", { "aria-sort": isChosen && "descending" }, h("a", { href: link({ order }), title }, label));
}

/** @param {Answer} answer */
export function ranking(answer) {
  const isWhole = chosen("bars") === "all";
  const states = statesIn(answer, "stalled", "working", ...(isWhole ? ["waiting", "idle"] : []));
  const focused = document.activeElement?.closest("#workloads tr")?.getAttribute("data-key");
  const shown = answer.workloads.filter(({ name }, rank) => rank < FIRST_ROWS || chosen("rows") || name === focused);
  const longest = Math.max(...shown.map((workload) => timeIn(workload.seconds, states)));
  const rows = shown.map((workload) =>
    h(
      workload.stalled ? "tr.stalled" : "tr",
      { "data-key": workload.name },
      h("td", {}, workloadLink(workload.name), stuckMark(workload)),
      h("td.wide", {}, bar(workload.seconds, states, isWhole ? timeIn(workload.seconds, states) : longest)),
      h("td.number", {}, seconds(workload.stalled_seconds)),
      h(
        "td.number",
        { title: !workload.stalled && "Its waits were too short or too few to do harm" },
        percent(workload.stall_ratio),
      ),
      h("td.extra", {}, badge(stateOf(answer, workload.cause))),
    ),
  );
  const head = h(
    "tr",
    {},
    h("th", {}, "Workload"),
    h("th.wide", {}, isWhole ? "Share of all thread time" : "Active time of all threads"),
    sorter("time", "Stalled", "Rank by the time lost to stalls that did harm"),
    sorter("ratio", "Ratio", "Rank by that time against running time, as `stallscope explain` does"),
    h("th.extra", {}, "Mainly"),
  );
  const find = chosen("find");
  const controls = [
    searchBox("find", "Find by name"),
    h("nav.tabs", {}, tabs("bars", isWhole ? "all" : "", { "": "Active", all: "All time" })),
  ];
  const nothing = find
    ? `No workload's name has “${find}” in it.`
    : "No workload in the agent's scope had threads in this stretch.";
  return section(
    "workloads",
    "Workloads",
    controls,
    rows.length ? h("table", {}, h("thead", {}, head), h("tbody", {}, rows)) : note(nothing),
    h(
      "div.foot",
      {},
      shown.length < answer.match_count &&
        note(
          `The first ${String(shown.length)} of ${count(answer.match_count, "workload")}. `,
          shown.length < answer.workloads.length
            ? h("a", { href: link({ rows: "all" }) }, "Show more")
            : "Find others by name.",
        ),
      legend(states.filter((state) => shown.some((workload) => workload.seconds[state.name]))),
    ),
  );
}

/** @param {Workload} workload */
function stuckMark({ stuck_threads }) {
  return stuck_threads > 0 && h("span.mark.bad", {}, `${String(stuck_threads)} stuck`);
}

/**
 * One workload's time, state by state.
 * @param {Answer} answer
 * @param {Workload} workload
 */
export function breakdown(answer, workload) {
  const all = timeIn(workload.seconds, answer.states);
  const states = statesIn(answer, "stalled", "working", "waiting", "idle");
  const rows = states
    .filter((state) => workload.seconds[state.name])
    .map((state) =>
      h(
        "tr",
        {},
        h("td", {}, badge(state), h("span.faint.meaning", {}, state.meaning)),
        h("td.wide", {}, bar(workload.seconds, [state], all)),
        h("td.number", {}, seconds(timeIn(workload.seconds, [state]))),
        h("td.number.faint", {}, percent(timeIn(workload.seconds, [state]) / all)),
      ),
    );
  const threads = h("span.hint", {}, workload.threads > 0 && `Summed over up to ${count(workload.threads, "thread")}`);
  return section("states", "Time by state", [threads], h("table", {}, h("tbody", {}, rows)));
}

/** @param {Blame} blame */
function culprit({ culprit, kind, is_measured }) {
  if (is_measured) return workloadLink(culprit);
  return ["self", "kernel", "idle", "other"].includes(kind) ? h("span.faint", {}, culprit) : nameOf(culprit);
}

/** @param {Answer} answer */
export function blame(answer) {
  const longest = Math.max(...answer.blame.map((wait) => wait.seconds));
  const rows = answer.blame.map((wait) =>
    h(
      "li",
      { "data-key": `${wait.victim} ${wait.culprit}` },
      h("div", {}, workloadLink(wait.victim), h("div", {}, h("span.faint", {}, "↳ behind "), culprit(wait))),
      h(
        "div.amount",
        {
          title: `${percent(wait.share)} of the time for which it was held up ${stateOf(answer, wait.state)?.meaning ?? ""}`,
        },
        h("span", {}, seconds(wait.seconds), h("span.faint", {}, ` · ${percent(wait.share)}`)),
        bar({ [wait.state]: wait.seconds }, answer.states, longest),
      ),
    ),
  );
  const list = rows.length ? h("ul", {}, rows) : note("Nobody is held up behind another.");
  return section("blame", "Who waits behind whom", [], list);
}
