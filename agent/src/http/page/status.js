// The header: how fresh the figures are, and the choice of a stretch.

/** @import { Answer } from "./answer.js" */

import { find, update } from "./dom.js";
import { fileLink, tabs } from "./parts.js";
import { since } from "./place.js";
import { length } from "./words.js";

const RANGES = { "30s": "Now", "5m": "5 min", "15m": "15 min" };
const STORED_RANGES = { ...RANGES, "1h": "1 h", "24h": "24 h" };
/** Older figures aren't called live. */
const FRESH_SECONDS = 5;

/**
 * @typedef {object} Status
 * @property {Answer | undefined} answer What is on screen.
 * @property {number} age Of that, in seconds.
 * @property {string | null} hold Why it isn't updated, if that is on purpose.
 * @property {boolean} isPaused
 * @property {boolean} isSilent The agent hasn't answered.
 */

/** @param {Status} status */
function words({ answer, age, hold, isSilent }) {
  if (isSilent) return "No answer";
  if (!answer) return "Loading…";
  if (!answer.agent) return "A recording";
  if (since() === null) return hold ?? "A past stretch";
  return hold ?? (age < FRESH_SECONDS ? "Live" : "Waiting for the next update");
}

/** @param {Status} status */
export function showStatus(status) {
  const { answer, age, isPaused, isSilent } = status;
  const agent = answer?.agent;
  update(find("#status"), [words(status)]);
  find("#status").className = isSilent ? "bad" : words(status) === "Live" ? "good" : "";
  const isOld = agent && since() !== null && (isSilent || age >= FRESH_SECONDS);
  update(find("#age"), [isOld && `The figures are ${length(age)} old`]);
  update(find("#pause"), [isPaused ? "Resume" : "Pause"]);
  find("#pause").hidden = find("#routes").hidden = !agent;
  const ranges =
    agent && tabs("since", since() ?? "", agent.is_stored ? STORED_RANGES : RANGES, { from: null, to: null });
  update(find("#ranges"), ranges ?? []);

  const save = find("#save");
  save.hidden = !answer?.stretch || answer.measured_seconds === 0;
  if (answer?.stretch) {
    const time = new Date(answer.stretch[0] * 1000).toISOString().replace(/:|\.\d+/g, "");
    save.setAttribute("href", fileLink(answer, "recording"));
    save.setAttribute("download", `${answer.node || "node"}-${time}.stallscope`);
  }
}
