// Puts the sections together: for the node, or for one workload.

/** @import { Agent, Answer, Collector } from "./answer.js" */

import { h } from "./dom.js";
import { flameGraph } from "./flame.js";
import { nameOf, note, section, stateOf, tabs, workloadLink } from "./parts.js";
import { chosen, link, linkTo, stretchOf } from "./place.js";
import { requests, roles } from "./requests.js";
import { events, stuck } from "./threads.js";
import { incidents, timeline } from "./timeline.js";
import { headline, verdicts } from "./verdicts.js";
import { count, percent, span, when } from "./words.js";
import { blame, breakdown, ranking } from "./workloads.js";

/** @type {Partial<Record<string, string>>} */
const TONES = { running: ".good", degraded: ".poor", unsupported: ".poor", failed: ".bad" };

/** @param {Collector} collector */
function problemOf({ name, state, cause, remedy }) {
  if (cause) return [h("div", {}, cause), h("div.remedy", {}, remedy)];
  if (state !== "disabled") return [];
  const setting = name === "funclat" ? "collectors.funclat.functions" : `collectors.${name}.enabled`;
  return [h("div.faint", {}, "To turn it on, set ", h("code", {}, setting), ".")];
}

/** @param {Agent} agent */
function collectors(agent) {
  const rows = agent.collectors.map((collector) =>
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
 * @param {Agent} agent
 */
function warnings(agent) {
  const troubled = agent.collectors.filter(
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
  return h("div.warnings", { id: "warnings" }, banners);
}

/**
 * Says why a stretch, or its start, has no figures.
 * @param {Answer} answer
 * @param {URLSearchParams} asked
 */
function missing({ timeline, stretch, now, agent }, asked) {
  if (!timeline || timeline.problem || !asked.has("from")) return null;
  const [from, to] = [Number(asked.get("from")), Number(asked.get("to") ?? now)];
  const [oldest] = timeline.oldest;
  if (stretch && from > oldest - 1) return null;
  const begins = `The history now begins at ${when(oldest)}. `;
  const remedy = agent?.is_stored ? "history.retention" : "history.directory";
  const expired = [
    `${stretch ? "The start of this stretch" : `This stretch, ${span(from, to)},`} has expired, or is older than the agent. `,
    `${begins}To keep more, set `,
    h("code", {}, remedy),
    ". ",
    h("a", { href: link(stretchOf(...timeline.oldest)) }, "Show the oldest stretch"),
  ];
  const empty = from > now ? "is in the future, by the node's clock" : "wasn't measured";
  return h(
    "p.verdict.poor",
    { id: "missing" },
    h("span", {}, from < oldest ? expired : `This stretch, ${span(from, to)}, ${empty}.`),
  );
}

/** @param {Answer} answer */
function stretch({ stretch, dropped, pressure }) {
  if (!stretch) return null;
  const shares = pressure?.map((share, index) => `${["cpu", "memory", "io"][index] ?? ""} ${percent(share)}`);
  return h(
    "p.faint",
    { id: "stretch" },
    span(...stretch),
    dropped > 0 && h("span", { title: "Some figures may be low" }, ` · ${count(dropped, "record")} lost`),
    shares &&
      h(
        "span",
        { title: "The share of the time in which some thread of the node was stalled on each" },
        ` · Node pressure: ${shares.join(", ")}`,
      ),
  );
}

/** @param {Answer} answer */
function findings(answer) {
  const isOne = chosen("workload") !== null;
  const items = answer.findings.map(({ workload, cause, text }) =>
    h(
      "li",
      { "data-key": workload, style: `--c:${stateOf(answer, cause)?.colour ?? "gray"}` },
      isOne ? text.charAt(0).toUpperCase() + text.slice(1) : [workloadLink(workload), ` ${text}`],
      ".",
    ),
  );
  return h("ul", { id: "findings" }, items);
}

/**
 * What bears on how far the verdicts can be trusted.
 * @param {Answer} answer
 */
function notes(answer) {
  return h(
    "ul.faint",
    { id: "notes" },
    answer.notes.map((text) => h("li", {}, `${text}.`)),
  );
}

/** @param {Answer} answer */
function nodeChooser({ node, nodes }) {
  const labels = Object.fromEntries(nodes.map((name) => [name, name]));
  const chooser = h("nav.tabs", { "aria-label": "Node" }, tabs("node", node, labels));
  return (
    nodes.length > 1 && h("div.heading", { id: "nodes" }, h("span.faint", {}, "The rest is of one node:"), chooser)
  );
}

/** @param {Answer} answer */
function node(answer) {
  const hasAny = answer.workload_count > 0;
  return [
    h("div.title", { id: "title" }, h("h1", {}, hasAny ? headline(answer) : "No workloads"), stretch(answer)),
    hasAny && verdicts(answer),
    notes(answer),
    timeline(answer),
    incidents(answer),
    nodeChooser(answer),
    h("div.pair", { id: "all" }, ranking(answer), blame(answer)),
    findings(answer),
    stuck(answer),
  ];
}

/**
 * @param {Answer} answer
 * @param {string} name
 */
function workload(answer, name) {
  const [[row], { detail }] = [answer.workloads, answer];
  const back = h("a.back", { href: linkTo(null) }, "← All workloads");
  const title = h("div.title", { id: "title" }, back, h("h1", {}, nameOf(name)), stretch(answer));
  if (!row || !detail) {
    const absent = "No workload of this name had threads in this stretch, among those that were measured.";
    return [title, note(absent), timeline(answer), incidents(answer)];
  }
  return [
    title,
    verdicts(answer),
    notes(answer),
    requests(detail),
    timeline(answer),
    incidents(answer),
    roles(answer, detail),
    flameGraph(answer, detail.flame),
    h("div.pair", { id: "own" }, breakdown(answer, row), blame(answer)),
    findings(answer),
    stuck(answer),
  ];
}

/**
 * @param {Answer} answer
 * @param {URLSearchParams} asked What it is the answer to.
 */
export function sections(answer, asked) {
  const [name, { agent }] = [chosen("workload"), answer];
  // Where nothing was measured, an empty list of stalls would be a false comfort.
  const isMeasured = answer.measured_seconds > 0;
  const bare = () => [stretch(answer), notes(answer), timeline(answer), incidents(answer)];
  return [
    agent && warnings(agent),
    missing(answer, asked),
    ...(!isMeasured ? bare() : name ? workload(answer, name) : node(answer)),
    agent && (isMeasured || answer.events.length > 0) && events(answer, agent),
    agent && collectors(agent),
  ];
}
