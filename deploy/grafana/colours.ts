// A state has the same colour in every panel, and on the agent's own page.

import { readFileSync } from "node:fs";

const PALETTE = "analysis/src/render/palette.rs";

export type Colours = Record<string, string>;

const arms = readFileSync(PALETTE, "utf8").matchAll(/ThreadState::(\w+) => "(#\w+)"/g);

export const THREAD_STATES: Colours = Object.fromEntries(
  [...arms].map(([, variant = "", colour = ""]) => [variant.replace(/\B[A-Z]/g, "_$&").toLowerCase(), colour]),
);

export function colourOf(state: string): string {
  const colour = THREAD_STATES[state];
  if (!colour) throw new Error(`${PALETTE} has no colour for ${state}`);
  return colour;
}

export const COLLECTOR_STATES: Colours = {
  running: "green",
  degraded: "orange",
  unsupported: "purple",
  failed: "red",
};
