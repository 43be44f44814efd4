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
  return time < 119.5 ? `${time.toFixed(0)} s` : `${(time / 60).toFixed(0)} min`;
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

/** @param {number[]} numbers */
export function sum(numbers) {
  return numbers.reduce((total, number) => total + number, 0);
}
