// Asks the agent, one request at a time, and only while someone is looking.

/** @import { Answer } from "./answer.js" */

import { watchArrows } from "./arrows.js";
import { find, h, printable, update } from "./dom.js";
import { chosen, link, query, since, stretchOf } from "./place.js";
import { showStatus } from "./status.js";
import { watchDrags } from "./timeline.js";
import { sections } from "./views.js";
import { clock } from "./words.js";

const RETRY_SECONDS = 5;
/** Only the timeline of a fixed stretch changes. */
const FIXED_SECONDS = 30;
/** An older one is read from the disk, and so is asked for only once. */
const IN_MEMORY_SECONDS = 900;
/** An update that takes longer is reported, and still waited for. */
const LATE_SECONDS = 3;
const TIMEOUT_SECONDS = 45;
const TYPING_SECONDS = 0.25;

/** @type {{ query: string, sent: string, answer: Answer, at: number } | undefined} */
let shown;
/** @type {number | undefined} When the request that is underway was made. */
let askedAt;
let due = 0;
let isPaused = false;
let hasFailed = false;
const isDragging = watchDrags();

/** In seconds. It goes on while a laptop sleeps, which `performance.now` doesn't. */
function now() {
  return Date.now() / 1000;
}

/** Why the figures should stay as they are, if they should. */
function hold() {
  if (isPaused || document.hidden) return "Paused";
  if (document.querySelector("details[open]")) return "Paused while a stack is open";
  if (isDragging() || getSelection()?.isCollapsed === false) return "Paused while you select";
  return null;
}

/** @param {{ answer: Answer, sent: string }} shown */
function show({ answer, sent }) {
  document.title = printable([chosen("workload"), answer.node, "stallscope"].filter(Boolean).join(" · "));
  update(find("#node"), [answer.node]);
  update(find("#version"), [`stallscope ${answer.version}`]);
  update(find("main"), sections(answer, new URLSearchParams(sent)));
  for (const box of document.querySelectorAll("input")) {
    if (box !== document.activeElement) box.value = chosen(box.id) ?? "";
  }
}

/** @param {string} asked */
async function request(asked) {
  const signal = AbortSignal.timeout(TIMEOUT_SECONDS * 1000);
  const response = await fetch(`page/answer?${asked}`, { signal }).catch(() => {
    throw new Error(
      shown && !shown.answer.agent
        ? "stallscope explain --open has stopped. Run it again."
        : "The agent doesn't answer. If you use kubectl port-forward, see that it still runs.",
    );
  });
  if (!response.ok) throw new Error(`The agent refused: ${(await response.text()).trim()}.`);
  /** @type {unknown} */
  const answer = await response.json();
  return /** @type {Answer} */ (answer);
}

/**
 * While it is paused, a click on a workload or a tab stays in the stretch that is on screen.
 * @param {string} asked
 */
function held(asked) {
  const stretch = isPaused && new URLSearchParams(shown?.query).get("since") === since() && shown?.answer.stretch;
  return stretch && since() ? query(stretchOf(...stretch)) : asked;
}

/** @param {Answer} answer How long to wait before asking the same again. */
function rest({ agent, now, stretch }) {
  if (agent && since()) return agent.rest_seconds;
  return agent && now - (stretch?.[0] ?? now) < IN_MEMORY_SECONDS ? FIXED_SECONDS : Infinity;
}

/** @param {string} asked */
async function ask(asked) {
  const isNew = asked !== shown?.query;
  try {
    const sent = held(asked);
    const answer = await request(sent);
    hasFailed = false;
    due = now() + rest(answer);
    if (asked === query() && (isNew || !hold())) {
      shown = { query: asked, sent, answer, at: sent !== asked && shown ? shown.at : now() };
      show(shown);
    }
  } catch (error) {
    hasFailed = true;
    due = now() + RETRY_SECONDS;
    const age = shown?.answer.agent && ` What is shown is from ${clock(shown.answer.now)}.`;
    const message = error instanceof Error ? error.message : String(error);
    update(find("#error"), [message, age, " ", location.hash.length > 1 && h("a", { href: "#" }, "Start over")]);
  }
  find("#error").hidden = !hasFailed;
}

async function tick() {
  const isLate = askedAt !== undefined && now() - askedAt > LATE_SECONDS;
  const age = now() - (shown?.at ?? now());
  showStatus({ answer: shown?.answer, age, hold: hold(), isPaused, isSilent: hasFailed || isLate });
  const asked = query();
  const isWanted = asked !== shown?.query || !hold() || (hasFailed && due === 0);
  if (askedAt !== undefined || document.hidden || !isWanted || now() < due) return;
  askedAt = now();
  await ask(asked);
  askedAt = undefined;
  if (asked !== query()) due = 0;
  await tick();
}

/** @param {string | null} before The workload that was chosen. */
function moved(before) {
  if (before !== chosen("workload")) scrollTo(0, 0);
  if (shown?.query === query()) show(shown);
  if (shown?.query !== query() || hasFailed) due = 0;
  void tick();
}

addEventListener("hashchange", ({ oldURL }) => {
  moved(new URLSearchParams(new URL(oldURL).hash.slice(1)).get("workload"));
});

let typing = 0;
addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement)) return;
  clearTimeout(typing);
  typing = window.setTimeout(() => location.replace(link({ [target.id]: target.value })), TYPING_SECONDS * 1000);
});

find("#pause").addEventListener("click", () => {
  isPaused = !isPaused;
  void tick();
});

watchArrows();
document.addEventListener("visibilitychange", () => void tick());
setInterval(() => void tick(), 500);
void tick();
