// Single threads: those that are stuck, and those that were slow.

/** @import { Agent, Answer, SlowEvent, Wait } from "./answer.js" */
/** @import { Child } from "./dom.js" */

import { h } from "./dom.js";
import { badge, nameOf, note, section, stateOf, workloadLink } from "./parts.js";
import { chosen, link } from "./place.js";
import { clock, count, seconds } from "./words.js";

/** Rows that are shown until more are asked for. */
const FIRST_EVENTS = 10;

/** @type {Partial<Record<string, string>>} */
const NAMELESS = { self: "its own threads", kernel: "kernel threads", idle: "a CPU waking from idle" };

/**
 * A line that opens to show its stack.
 * @param {Answer} answer
 * @param {Wait & { end?: number }} wait
 * @param {Child} when
 * @param {string} length
 * @param {Child[]} what
 */
function row(answer, wait, when, length, what) {
  const line = [
    h("span.when", {}, when),
    h("span.number.length", {}, length),
    h(
      "span.who",
      {},
      !chosen("workload") && workloadLink(wait.workload),
      h("span.thread", { title: "The thread's name and id" }, h("bdi", {}, wait.thread), ` ${String(wait.tid)}`),
    ),
    h("span.what", {}, badge(stateOf(answer, wait.state)), what),
  ];
  const key = { "data-key": `${String(wait.tid)} ${String(wait.end)}` };
  if (!wait.stack.length) return h("li", key, h("div.line", {}, line));
  const frames = wait.stack.map(([name, isKernel]) => h(isKernel ? "li.faint" : "li", {}, name));
  return h("li", key, h("details", {}, h("summary.line", {}, line), h("ol.stack", {}, frames)));
}

/** @param {Answer} answer */
export function stuck(answer) {
  const rows = answer.stuck.map((thread) =>
    row(
      answer,
      thread,
      thread.ongoing ? h("span.mark.bad", {}, "stuck") : h("span.mark", {}, "freed"),
      (thread.at_least ? "≥ " : "") + seconds(thread.seconds),
      [
        thread.stack[0] && h("span.faint", {}, "in ", h("code", {}, thread.stack[0][0])),
        thread.mount && h("span", {}, "on ", h("code", {}, thread.mount.path), ` (${thread.mount.file_system})`),
      ],
    ),
  );
  const threshold = answer.agent ? seconds(answer.agent.stuck_threshold_seconds) : "a long time";
  return section(
    "stuck",
    "Stuck threads",
    [h("span.hint", {}, `In one stall, or one wait for a file lock, for ${threshold} or more`)],
    rows.length
      ? h("ul.lines", {}, rows)
      : note("None in this stretch. A wait for a mutex shows only while its workload answers slowly."),
    rows.length < answer.stuck_count && note(`${String(rows.length)} of ${count(answer.stuck_count, "thread")}.`),
  );
}

/** @param {SlowEvent} event */
function behind({ culprit, culprit_kind }) {
  const who = NAMELESS[culprit_kind ?? ""] ?? (culprit && nameOf(culprit));
  return who && h("span.faint", {}, "behind ", who);
}

/**
 * @param {Answer} answer
 * @param {Agent} agent
 */
export function events(answer, agent) {
  const shown = answer.events.slice(0, chosen("events") ? undefined : FIRST_EVENTS);
  const rows = shown.map((event) =>
    row(answer, event, clock(event.end), seconds(event.seconds), [
      h("code", {}, event.name),
      event.failure && h("span.mark.bad", {}, event.failure),
      behind(event),
    ]),
  );
  const threshold = seconds(agent.trace_threshold_seconds);
  const rest = answer.event_count - shown.length;
  return section(
    "events",
    "Slow events",
    [h("span.hint", {}, "The longest stalls and calls")],
    rows.length
      ? h("ul.lines", {}, rows)
      : note(`None is known. A stall counts from ${threshold}, once it has ended, and is kept for 15 minutes.`),
    rest > 0 &&
      note(
        `And ${count(rest, "shorter one")}. `,
        shown.length < answer.events.length && h("a", { href: link({ events: "all" }) }, "Show more"),
      ),
  );
}
