// One workload's answer time, its peers, and its threads by role.

/** @import { Answer, Answers, Detail, Peer } from "./answer.js" */

import { h } from "./dom.js";
import { bar, legend, note, section, workloadLink } from "./parts.js";
import { count, percent, seconds, sum } from "./words.js";

const AWAITED = { reply: "replies", lookup: "DNS answers", connection: "connections", child: "a child process" };
/** The state whose colour stands for each class. */
const CLASSES = { stalled: "runqueue", working: "running", waiting: "futex", idle: "poll" };

/** @param {Answers} answers */
function answerTime({ mean_seconds: mean, usual_seconds: usual, ...rest }) {
  const times = mean && usual ? mean / usual : 1;
  const against = usual ? ` on average, and usually ${seconds(usual)}` : " on average. What is usual isn't known yet";
  const slow = `${percent(rest.slow_share)} took 20 ms or more, ${seconds(rest.slow_mean_seconds ?? 0)} on average.`;
  return [
    mean !== null &&
      h(
        "p",
        {},
        h("span.big", {}, seconds(mean)),
        `${against}. `,
        times >= 2 && h("span.mark.bad", {}, `${times.toFixed(0)} times the usual`),
      ),
    note(`${String(Number(rest.per_second.toPrecision(2)))} answers a second. `, rest.slow_share > 0 && slow),
    rest.open >= 0.05 && note(`On average, ${rest.open.toFixed(1)} requests had waited for over half a second.`),
  ];
}

/** @param {Peer} peer */
function peerLine({ workload, target, awaited, waited_seconds, slow_mean_seconds, failed }) {
  const figures = [
    waited_seconds > 0 && `${seconds(waited_seconds)} for ${AWAITED[awaited]}`,
    slow_mean_seconds && `${seconds(slow_mean_seconds)} each`,
    failed >= 1 && `${count(Math.round(failed), "call")} failed`,
  ];
  return h(
    "li",
    { "data-key": `${String(workload)} ${String(target)} ${awaited}` },
    h("span", {}, workload && workloadLink(workload), " ", h("code", {}, target ?? (!workload && "not named"))),
    h("span.faint", {}, figures.filter(Boolean).join(", ")),
  );
}

/** @param {Detail} detail */
export function requests({ has_sockets, answers, peers, callers }) {
  if (!has_sockets) return section("answers", "Answer time and peers", [], note("Sockets weren't measured."));
  const list = (/** @type {string} */ title, /** @type {Peer[]} */ all) =>
    all.length > 0 && [h("h3", {}, title), h("ul", { "data-key": title }, all.map(peerLine))];
  return h(
    "div.pair.even",
    { id: "requests" },
    section("answers", "Answer time", [], answers ? answerTime(answers) : note("It answered no request on a socket.")),
    section(
      "peers",
      "Peers",
      [h("span.hint", {}, "Those with calls that failed, or took 20 ms or more")],
      list("It waits for", peers),
      list("Waiting for it", callers),
      !peers.length && !callers.length && note("None in this stretch."),
    ),
  );
}

/**
 * @param {Answer} answer
 * @param {Detail} detail
 */
export function roles(answer, detail) {
  const classes = Object.entries(CLASSES).flatMap(([name, like]) =>
    answer.states.filter((state) => state.name === like).map((state) => ({ ...state, name, meaning: "" })),
  );
  const rows = detail.roles.map(({ name, threads, seconds: times, mostly }) =>
    h(
      "tr",
      {},
      h("td", {}, h("bdi", {}, name), mostly && h("span.faint.meaning", {}, `mostly ${mostly}`)),
      h("td.wide", {}, bar(times, classes, sum(classes.map((one) => times[one.name] ?? 0)))),
      h("td.number.faint", {}, count(threads, "thread")),
    ),
  );
  return section(
    "roles",
    "Threads by role",
    [h("span.hint", {}, "By their names"), rows.length > 0 && legend(classes)],
    rows.length
      ? h("table", {}, h("tbody", {}, rows))
      : note("Its threads have one name, or this is a past stretch in which nothing held it up."),
  );
}
