// Asks the agent, one request at a time, and only while someone is looking.

/** @import { Answer } from "./answer.js" */

import { find, h, printable, update } from "./dom.js";
import { tabs } from "./parts.js";
import { chosen, link, query, since } from "./place.js";
import { watchDrags } from "./timeline.js";
import { sections } from "./views.js";
import { clock } from "./words.js";

const RANGES = { "30s": "Now", "5m": "5 min", "15m": "15 min" };
const RETRY_SECONDS = 5;
/** Only the timeline of a fixed stretch changes. */
const FIXED_SECONDS = 15;
const TIMEOUT_SECONDS = 20;
const TYPING_SECONDS = 0.25;

/** @type {{ query: string, answer: Answer } | undefined} */
let shown;
let [due, isAsking, isPaused, hasFailed] = [0, false, false, false];
const isDragging = watchDrags();

/** Why the figures should stay as they are, if they should. */
function hold() {
  if (isPaused || document.hidden) return "Paused";
  if (document.querySelector("details[open]")) return "Paused while a stack is open";
  if (isDragging() || getSelection()?.isCollapsed === false) return "Paused while you select";
  return null;
}

function showStatus() {
  const isLive = !hasFailed && !hold() && since() !== null;
  const calm = hold() ?? (isLive ? "Live" : "A past stretch");
  update(find("#status"), [hasFailed ? "No answer" : shown ? calm : "Loading…"]);
  find("#status").className = hasFailed ? "bad" : isLive ? "good" : "";
  update(find("#pause"), [isPaused ? "Resume" : "Pause"]);
  update(find("#ranges"), tabs("since", since() ?? "", RANGES, { from: null, to: null }));
}

/** @param {Answer} answer */
function show(answer) {
  document.title = printable([chosen("workload"), answer.node, "stallscope"].filter(Boolean).join(" · "));
  update(find("#node"), [answer.node]);
  update(find("#version"), [`stallscope ${answer.version}`]);
  update(find("main"), sections(answer));
  const box = document.querySelector("#find");
  if (box instanceof HTMLInputElement && box !== document.activeElement) box.value = chosen("find") ?? "";
}

/** @param {string} asked */
async function request(asked) {
  const signal = AbortSignal.timeout(TIMEOUT_SECONDS * 1000);
  const response = await fetch(`page/answer?${asked}`, { signal }).catch(() => {
    throw new Error("The agent doesn't answer. If you use kubectl port-forward, see that it still runs.");
  });
  if (!response.ok) throw new Error(`The agent refused: ${(await response.text()).trim()}.`);
  /** @type {unknown} */
  const answer = await response.json();
  return /** @type {Answer} */ (answer);
}

/** @param {string} asked */
async function ask(asked) {
  const isNew = asked !== shown?.query;
  try {
    const answer = await request(asked);
    hasFailed = false;
    due = performance.now() + 1000 * (since() ? answer.rest_seconds : FIXED_SECONDS);
    if (asked === query() && (isNew || !hold())) {
      shown = { query: asked, answer };
      show(answer);
    }
  } catch (error) {
    hasFailed = true;
    due = performance.now() + 1000 * RETRY_SECONDS;
    const age = shown && ` What is shown is from ${clock(shown.answer.now)}.`;
    const message = error instanceof Error ? error.message : String(error);
    update(find("#error"), [message, age, " ", location.hash.length > 1 && h("a", { href: "#" }, "Start over")]);
  }
  find("#error").hidden = !hasFailed;
}

async function tick() {
  showStatus();
  const asked = query();
  const isWanted = asked !== shown?.query || !hold() || (hasFailed && due === 0);
  if (isAsking || document.hidden || !isWanted || performance.now() < due) return;
  isAsking = true;
  await ask(asked);
  isAsking = false;
  if (asked !== query()) due = 0;
  await tick();
}

/** @param {string | null} before The workload that was chosen. */
function moved(before) {
  if (before !== chosen("workload")) scrollTo(0, 0);
  if (shown?.query === query()) show(shown.answer);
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
  typing = window.setTimeout(() => location.replace(link({ find: target.value })), TYPING_SECONDS * 1000);
});

find("#pause").addEventListener("click", () => {
  isPaused = !isPaused;
  void tick();
});

document.addEventListener("visibilitychange", () => void tick());
setInterval(() => void tick(), 500);
void tick();
