// Figures as text.

/** @param {number} time In seconds. */
export function seconds(time) {
  if (time <= 0) return "–";
  if (time < 0.0009995) return `${(time * 1e6).toFixed(0)} µs`;
  if (time < 0.9995) return `${(time * 1e3).toFixed(0)} ms`;
  return `${time.toFixed(time < 99.95 ? 1 : 0)} s`;
}

/** @param {number} time A length of wall time, in seconds. */
export function length(time) {
  if (time < 119.5) return `${time.toFixed(0)} s`;
  return time < 7170 ? `${(time / 60).toFixed(0)} min` : `${(time / 3600).toFixed(0)} h`;
}

/** @param {number} share */
export function percent(share) {
  return share > 0 && share < 0.005 ? "<1%" : `${(share * 100).toFixed(0)}%`;
}

/**
 * @param {number} number
 * @param {string} noun
 */
export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number} instant In seconds since 1970. It is shown in the browser's time zone. */
export function clock(instant) {
  return new Date(instant * 1000).toTimeString().slice(0, 8);
}

/** @param {number} instant Such as "29 Dec". */
export function day(instant) {
  return new Date(instant * 1000).toLocaleDateString("en-GB", { day: "numeric", month: "short" });
}

/** @param {number} instant With its day, unless that is today. */
export function when(instant) {
  return day(instant) === day(Date.now() / 1000) ? clock(instant) : `${day(instant)} ${clock(instant)}`;
}

/**
 * Such as "03:10:00 to 03:12:30 (3 min)".
 * @param {number} start
 * @param {number} end
 */
export function span(start, end) {
  return `${when(start)} to ${day(start) === day(end) ? clock(end) : when(end)} (${length(end - start)})`;
}

/** @param {number[]} numbers */
export function sum(numbers) {
  return numbers.reduce((total, number) => total + number, 0);
}
