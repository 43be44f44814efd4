// A state has the same colour in every panel. Stalls are warm, waits are cool, and idleness is grey.

export type Colours = Record<string, string>;

export const THREAD_STATES = {
  running: "#56a64b",
  runqueue: "#e02f44",
  throttled: "#ff9830",
  memory: "#b877d9",
  io: "#f2cc0c",
  kernel: "#b5651d",
  futex: "#3274d9",
  file_lock: "#7f7fe0",
  socket: "#2bb5b8",
  pipe: "#8ab8ff",
  poll: "#b0b4ba",
  sleep: "#969ba3",
  child: "#7c828b",
  other: "#626871",
} satisfies Colours;

export const COLLECTOR_STATES: Colours = {
  running: "green",
  degraded: "orange",
  unsupported: "purple",
  failed: "red",
};
