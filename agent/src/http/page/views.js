// Puts the sections together: for the node, or for one workload.

/** @import { Answer, Collector } from "./answer.js" */

import { h } from "./dom.js";
import { flameGraph } from "./flame.js";
import { nameOf, note, section, stateOf, workloadLink } from "./parts.js";
import { chosen, linkTo } from "./place.js";
import { events, stuck } from "./threads.js";
import { pressure, timeline } from "./timeline.js";
import { clock, count, length, percent } from "./words.js";
import { blame, breakdown, ranking } from "./workloads.js";

/** @type {Partial<Record<string, string>>} */
const TONES = { running: ".good", degraded: ".poor", unsupported: ".poor", failed: ".bad" };

/** @param {Collector} collector */
function problemOf({ name, state, problem }) {
  if (problem) return [h("div", {}, problem.cause), h("div.remedy", {}, problem.remedy)];
  if (state !== "disabled") return [];
  const setting = name === "funclat" ? "collectors.funclat.functions" : `collectors.${name}.enabled`;
  return [h("div.faint", {}, "To turn it on, set ", h("code", {}, setting), ".")];
}

/** @param {Answer} answer */
function collectors(answer) {
  const rows = answer.collectors.map((collector) =>
    h(
      "li",
      {},
      h("b", {}, collector.name),
      h("span", {}, h(`span.mark${TONES[collector.state] ?? ""}`, {}, collector.state)),
      h("div", {}, problemOf(collector)),
    ),
  );
  return section("collectors", "Collectors", [], h("ul", {}, rows));
}

/**
 * What makes the figures missing comes before them.
 * @param {Answer} answer
 */
function warnings(answer) {
  const troubled = answer.collectors.filter(
    ({ name, state }) => state === "failed" || (name === "offcpu" && !["running", "degraded"].includes(state)),
  );
  const banners = troubled.map((collector) => {
    const effect = collector.name === "offcpu" ? ", so workloads aren't being measured." : ".";
    return h(
      "div.banner",
      {},
      h("b", {}, `The ${collector.name} collector is ${collector.state.replace("failed", "failing")}${effect}`),
      problemOf(collector),
    );
  });
  return h("div.warnings", {}, banners);
}

/** @param {Answer} answer */
function stretch(answer) {
  const psi = pressure(answer);
  const [from, to] = answer.stretch ?? [];
  return h(
    "p.faint",
    { id: "stretch" },
    from && to
      ? `${clock(from)} to ${clock(to)} (${length(to - from)})`
      : "The agent has nothing from this stretch. It keeps 15 minutes.",
    answer.dropped > 0 && h("span", { title: "Some figures may be low" }, ` · ${count(answer.dropped, "record")} lost`),
    psi &&
      h(
        "span",
        { title: "The share of the time in which some thread of the node was stalled on each" },
        ` · Node pressure: ${psi}`,
      ),
  );
}

/** @param {Answer} answer */
function verdicts(answer) {
  const items = answer.verdicts.map((verdict) =>
    h(
      verdict.ongoing ? "li" : "li.past",
      {},
      h("h2", {}, verdict.summary),
      verdict.details.map((line) => h("p.faint", {}, line)),
      h("p", {}, verdict.remedy, chosen("workload") === null && [" More: ", workloadLink(verdict.workload)]),
    ),
  );
  const more = answer.verdict_count - items.length;
  return h(
    "ul",
    { id: "verdicts" },
    items,
    more > 0 && h("li.past", {}, `And ${count(more, "more cause")}. Find a workload by name to see its own.`),
    !items.length && h("li.past.faint", {}, `No diagnosis. Not seen: ${answer.not_seen}.`),
  );
}

/** @param {Answer} answer */
function findings(answer) {
  const isOne = chosen("workload") !== null;
  const items = answer.findings.map(({ workload, cause, text }) =>
    h(
      "li",
      { style: `--c:${stateOf(answer, cause)?.colour ?? "gray"}` },
      isOne ? text.charAt(0).toUpperCase() + text.slice(1) : [workloadLink(workload), ` ${text}`],
      ".",
    ),
  );
  return h(
    "ul",
    { id: "findings" },
    items,
    answer.notes.map((text) => h("li.faint", {}, `${text}.`)),
  );
}

/** @param {Answer} answer */
function node(answer) {
  const { stalled_count: stalled, workload_count: all } = answer;
  const verb = chosen("from") ? (stalled === 1 ? "was" : "were") : stalled === 1 ? "is" : "are";
  // Never "healthy": the kernel doesn't see waits inside a runtime.
  const calm = all ? `No kernel stall in ${count(all, "workload")}` : "No workloads";
  const headline = stalled ? `${String(stalled)} of ${count(all, "workload")} ${verb} stalled` : calm;
  return [
    h("div.title", {}, h("h1", {}, headline), stretch(answer)),
    all > 0 && verdicts(answer),
    timeline(answer),
    findings(answer),
    h("div.pair", {}, ranking(answer), blame(answer)),
    stuck(answer),
    events(answer),
  ];
}

/**
 * @param {Answer} answer
 * @param {string} name
 */
function workload(answer, name) {
  const [row] = answer.workloads;
  const ratio = row?.stalled && h("span.mark.bad", {}, `${percent(row.stall_ratio)} stalled`);
  const back = h("a.back", { href: linkTo(null) }, "← All workloads");
  const title = h("div.title", {}, back, h("h1", {}, nameOf(name), ratio), stretch(answer));
  const top = [title, row && verdicts(answer), timeline(answer)];
  if (!row) return [...top, note("No workload of this name had threads in this stretch."), events(answer)];
  return [
    ...top,
    findings(answer),
    h("div.pair", {}, breakdown(answer, row), blame(answer)),
    answer.flame && flameGraph(answer, answer.flame),
    stuck(answer),
    events(answer),
  ];
}

/** @param {Answer} answer */
export function sections(answer) {
  const name = chosen("workload");
  // Where nothing was measured, an empty list of stalls would be a false comfort.
  const rest = () => [
    (answer.stretch || answer.timeline.length > 0) && stretch(answer),
    timeline(answer),
    answer.events.length > 0 && events(answer),
  ];
  const body = !answer.timeline.length || !answer.stretch ? rest() : name ? workload(answer, name) : node(answer);
  return [warnings(answer), ...body, collectors(answer)];
}
