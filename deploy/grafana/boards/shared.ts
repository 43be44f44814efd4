// Panels that several dashboards have, each for its own scope.

import { THREAD_STATES } from "../colours.js";
import { WORKLOAD_ROW } from "../links.js";
import { type Panel, THREADS, figure, graph } from "../panels.js";
import { ACTIVE, INTERVAL, RANGE, STALLED, type Scope, WORKLOAD } from "../promql.js";
import { table } from "../table.js";

export const WORKLOAD_COLUMNS = ["namespace", "owner", "pod", "container", "cgroup", "instance"];
const RATIO_ALARMS: [number, string][] = [
  [0.05, "orange"],
  [0.25, "red"],
];

/** Every dashboard opens with these. */
export function diagnoses(scope: Scope): { title: string; lines: Panel[][] } {
  const by = `${WORKLOAD}, kind, culprit_namespace, culprit`;
  const held = (window: string): string => scope.rate(by, "diagnosed_seconds_total", undefined, window);
  const listed = `topk(25, ${held(RANGE)} > 0)`;
  const panel = table({
    title: "Diagnoses",
    description:
      "What held each workload up in the time range, and who is to blame. `stallscope explain --since` on its node gives the evidence and the remedy. Empty if nothing did. `cpu_neighbour`: another workload uses its CPUs. `cpu_own_threads`: it has more busy threads than CPUs. `cpu_quota`: it is at a CPU limit. `mount_hung`: a mount doesn't answer, or is frozen. `slow_peer`: a service that it calls is slow. `dns`, `connect`, `network`: lookups, connections or the path are. `child`: a command that it runs is. `disk_neighbour`: another workload keeps its disk busy. `disk_limit`: it is at an I/O limit. `disk_slow`: the disk is slow. `memory_limit`, `memory_node`: it is short of memory under a limit, or the node is. `file_lock`, `kernel_lock`, `app_lock`: it waits for a lock. `gc`: it is paused for garbage collection. `busy_thread`: its event loop is blocked.",
    labels: ["kind", "culprit_namespace", "culprit", ...WORKLOAD_COLUMNS],
    values: [
      { title: "Of the time range", unit: "percentunit", bar: [[0, "orange"]], query: listed },
      { title: "Now", unit: "percentunit", query: `${held(INTERVAL)}\nand ${listed}` },
    ],
    links: WORKLOAD_ROW,
  });
  return { title: "What is wrong, and who is to blame", lines: [[panel]] };
}

export function ranking(scope: Scope, shown: "stalled" | "all" = "stalled"): Panel {
  const stalled = scope.threads(WORKLOAD, STALLED, RANGE);
  const ratio = `(${stalled} > 0)\n/ ${scope.threads(WORKLOAD, ACTIVE, RANGE)}`;
  const ranked = `topk(25, ${ratio}${shown === "all" ? "" : `\nand ${scope.stalled(RANGE)}`})`;
  const byState = `${WORKLOAD}, state`;
  const times = shown === "all" ? scope.threads(byState, STALLED, RANGE) : scope.heldUp(byState, RANGE);
  const mainState = `topk by (${WORKLOAD}) (1, ${times})`;
  const omitted =
    shown === "all"
      ? " A healthy server has a high ratio too, from waits that are short."
      : " Those whose waits were too short or too few to do harm are left out, so narrow the range to find a brief incident.";
  return table({
    title: "Most stalled workloads",
    description: `The 25 highest stall ratios over the time range: stalled time over stalled plus running time. \`state\` is the main stall.${omitted}`,
    labels: [...WORKLOAD_COLUMNS, "state"],
    values: [
      {
        title: "Stall ratio",
        unit: "percentunit",
        bar: shown === "all" ? [] : RATIO_ALARMS,
        query: `${ranked}\n* on (${WORKLOAD}) group_left (state) sgn(${mainState})`,
      },
      { title: "Stalled", unit: THREADS, query: `${stalled}\nand ${ranked}` },
    ],
    links: WORKLOAD_ROW,
    colours: THREAD_STATES,
  });
}

export function stallsByState(scope: Scope): Panel {
  return graph({
    title: "Stalled threads by state",
    description:
      "The average number of threads that are stalled. `runqueue` is waiting for a CPU, and `throttled` is held back by a CPU quota.",
    unit: THREADS,
    lines: { "{{state}}": scope.threads("state", STALLED) },
    stacked: true,
    colours: THREAD_STATES,
  });
}

export function stuckCount(scope: Scope): Panel {
  return figure({
    title: "Stuck threads",
    description: "Threads that are now in one stall that has lasted longer than `collectors.offcpu.stuck_threshold`.",
    unit: "none",
    query: scope.orZero(`sum(${scope.series("stuck_threads")})`),
    alarms: [[1, "red"]],
  });
}
