// What is wrong, who is to blame, and what to do.

/** @import { Answer, Hop, Verdict } from "./answer.js" */

import { h } from "./dom.js";
import { nameOf, workloadLink } from "./parts.js";
import { chosen, linkTo, since } from "./place.js";
import { count } from "./words.js";

/** @param {Omit<Hop, "arrow">} hop */
function box({ workload, resource, node }) {
  if (!workload) return h("span.hop", {}, h("bdi", {}, resource));
  const where = [resource, node && `on ${node}`].filter(Boolean).join(" ");
  return h(
    "a.hop",
    { href: linkTo(workload, node), "data-key": workload },
    nameOf(workload),
    where && h("small", {}, where),
  );
}

/** @param {Verdict} verdict */
function card(verdict) {
  const first = h("li", {}, box({ workload: verdict.workload, resource: null, node: null }));
  const hops = verdict.chain.map((hop) => h("li", {}, h("span.arrow", {}, hop.arrow), box(hop)));
  return h(
    verdict.ongoing ? "li.verdict.bad" : "li.verdict",
    { "data-key": `${verdict.workload} ${verdict.kind}` },
    h("h2", {}, verdict.summary),
    h("ol.chain", { "aria-label": "From the slow workload to the root cause" }, first, hops),
    h("p.remedy", {}, verdict.remedy),
    h(
      "div",
      {},
      verdict.details.map((line) => h("p.faint", {}, line)),
    ),
  );
}

/**
 * Never "healthy": the kernel doesn't see every wait.
 * @param {Answer} answer
 */
export function headline(answer) {
  const isNow = answer.agent && since() !== null;
  const causes = answer.verdict_count;
  if (causes) {
    const goesOn = isNow && answer.verdicts.some((verdict) => verdict.ongoing);
    return `${count(causes, "root cause")} ${goesOn ? (causes === 1 ? "holds" : "hold") : "held"} workloads up`;
  }
  if (answer.unexplained.length) return "No cause was found for sure";
  return `Nothing that was measured ${isNow ? "holds" : "held"} up ${chosen("workload") ? "this" : "any"} workload`;
}

/** @param {Answer} answer */
export function verdicts(answer) {
  const isOne = chosen("workload") !== null;
  const more = answer.verdict_count - answer.verdicts.length;
  const doubts = answer.unexplained.map(({ workload, text }) =>
    h("li.verdict.poor", { "data-key": workload }, h("p", {}, text, !isOne && [" More: ", workloadLink(workload)])),
  );
  const calm = h(
    doubts.length ? "li.verdict" : "li.verdict.good",
    {},
    isOne && h("h2", {}, `${headline(answer)}.`),
    answer.ruled_out.map((line) => h("p.faint", {}, line)),
  );
  return h(
    "ul",
    { id: "verdicts" },
    answer.verdicts.map(card),
    more > 0 && h("li.faint", {}, `And ${count(more, "more cause")}. Open a workload below to see its own.`),
    doubts,
    !answer.verdict_count && calm,
  );
}
