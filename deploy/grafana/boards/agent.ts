import { COLLECTOR_STATES } from "../colours.js";
import type { Board } from "../dashboard.js";
import { AGENT_ROW } from "../links.js";
import { CPUS, figure, graph } from "../panels.js";
import { NODES, RANGE } from "../promql.js";
import { table } from "../table.js";
import { diagnoses } from "./shared.js";

const NO_LOSS = "Nothing was lost";
const BUILD = NODES.series("build_info");

function inState(states: string): string {
  return NODES.series("collector_state", `state=~"${states}"`);
}

/** With several nodes, the highest. */
function worst(by: string, perNode: (by: string) => string): string {
  return `max by (${by}) (${perNode(`instance, ${by}`)})`;
}

function highest(by: string, gauge: string): string {
  return worst(by, (labels) => `sum by (${labels}) (${NODES.series(gauge)})`);
}

const figures = [
  figure({
    title: "Agents",
    description: "Those that answered their last scrape.",
    unit: "none",
    query: `count(${BUILD})`,
  }),
  figure({
    title: "Agents not answering",
    description: "Targets that were an agent at some time in the range, and failed their last scrape.",
    unit: "none",
    query: `sum(1 - up{instance=~"$node"} and on (job, instance) last_over_time(${BUILD}[${RANGE}]))`,
    alarms: [[1, "red"]],
  }),
  figure({
    title: "Failed collectors",
    description: "They should work on their node, and don't. The agent's log gives the cause.",
    unit: "none",
    query: `sum(${inState("failed")})`,
    alarms: [[1, "red"]],
  }),
  figure({
    title: "Agents without the Kubernetes API",
    description: "Those whose watch of their node's pods is down. They go on with names from the node's own files.",
    unit: "none",
    empty: "The watch is off",
    query: `sum(1 - ${NODES.series("kubernetes_watch_up")})`,
    alarms: [[1, "orange"]],
  }),
];

const health = [
  table({
    title: "Collectors",
    description:
      "On how many nodes each enabled collector is in each state. `degraded` gives a part of its figures: `schedstat` is, unless `kernel.sched_schedstats` is 1.",
    labels: ["collector", "state"],
    values: [
      {
        title: "Nodes",
        unit: "none",
        query: `sum by (collector, state) (${NODES.series("collector_state", 'state!="disabled"')}) > 0`,
      },
    ],
    colours: COLLECTOR_STATES,
    width: 7,
  }),
  table({
    title: "Collectors in trouble",
    description:
      "Those that aren't fully working now, and for what share of the time range they were in that state. `stallscope doctor` on the node gives the cause and the remedy.",
    labels: ["instance", "collector", "state"],
    values: [
      {
        title: "Of the time",
        unit: "percentunit",
        query: `max by (instance, collector, state) (avg_over_time(${inState("degraded|unsupported|failed")}[${RANGE}])\nand ${inState("degraded|unsupported|failed")} == 1)`,
      },
    ],
    links: AGENT_ROW,
    colours: COLLECTOR_STATES,
    width: 11,
  }),
  table({
    title: "Versions",
    description: "More than one row means that a rollout is going on, or has stopped.",
    labels: ["version", "revision"],
    values: [{ title: "Nodes", unit: "none", query: `count by (version, revision) (${BUILD})` }],
    width: 6,
  }),
];

const restarts = graph({
  title: "Restarts of collectors",
  description: "A collector that fails or hangs is started anew, after pauses that double up to 5 minutes.",
  unit: "cps",
  empty: "No collector was restarted",
  lines: { "{{collector}}": NODES.rate("collector", "collector_restarts_total") },
});

const time = [
  graph({
    title: "Overhead",
    description:
      "The share of its node's CPU time that the agent costs, for the ten highest, against `overhead.budget_percent`. Above that it samples more thinly, or sheds detail.",
    unit: "percentunit",
    lines: {
      "{{instance}}": `topk(10, max by (instance) (${NODES.series("overhead_ratio")}))`,
      budget: `min(${NODES.series("overhead_budget_ratio")})`,
    },
    colours: { budget: "red" },
  }),
  graph({
    title: "Share sampled",
    description:
      "The share of its events that each collector looks at: less than all while it is thinned to keep the budget, and none while it isn't measuring. With several nodes, the lowest.",
    unit: "percentunit",
    lines: { "{{collector}}": `min by (collector) (${NODES.series("sampled_ratio")})` },
  }),
  graph({
    title: "CPU of the processes",
    description: "Of the agent, and of the helpers that read symbols. With several nodes, the highest.",
    unit: CPUS,
    lines: { "{{process}}": worst("process", (by) => NODES.rate(by, "agent_cpu_seconds_total")) },
  }),
  graph({
    title: "CPU of the BPF programs",
    description:
      "Estimated from a sample of their runs. The kernel charges this time to the workloads, not to the agent. With several nodes, the highest.",
    unit: CPUS,
    lines: { "{{collector}} {{program}}": worst("collector, program", (by) => NODES.rate(by, "bpf_seconds_total")) },
  }),
];

const space = [
  graph({
    title: "Memory of the processes",
    description: "Resident memory. With several nodes, the highest.",
    unit: "bytes",
    lines: { "{{process}}": highest("process", "agent_resident_bytes") },
  }),
  graph({
    title: "Memory of the BPF maps",
    description: "From Linux 5.11 on, this counts towards the agent's memory limit. With several nodes, the highest.",
    unit: "bytes",
    lines: { "{{collector}}": highest("collector", "bpf_map_bytes") },
    stacked: true,
  }),
  graph({
    title: "Series",
    description:
      "The ten nodes that give the most. `metrics.max_series` limits them, and `metrics.level` or `metrics.disabled` lowers them.",
    unit: "short",
    lines: { "{{instance}}": `topk(10, max by (instance) (${NODES.series("series")}))` },
  }),
];

const losses = [
  graph({
    title: "Losses",
    description:
      "Records or measurements that were lost. The manual's page on each component says what a reason means. Deliberate sampling isn't counted.",
    unit: "cps",
    empty: NO_LOSS,
    lines: { "{{component}} {{reason}}": NODES.rate("component, reason", "dropped_total") },
  }),
  table({
    title: "Losses since each agent started",
    description:
      "A series appears with its first loss, which the graph therefore misses. This has them all, and is empty if nothing was lost.",
    labels: ["instance", "component", "reason"],
    values: [
      {
        title: "Lost",
        unit: "short",
        query: `topk(50, sum by (instance, component, reason) (${NODES.series("dropped_total")}) > 0)`,
      },
    ],
    links: AGENT_ROW,
  }),
];

const limits = [
  graph({
    title: "Traces held back",
    description: "Long stalls and calls that a rate limit kept from being traced. The metrics still count them.",
    unit: "cps",
    empty: "None",
    lines: { "{{collector}} {{limit}}": NODES.rate("collector, limit", "traces_limited_total") },
  }),
  graph({
    title: "Missed calls of kernel functions",
    description:
      "`missed` is the kernel's count of skipped probes. `entry` and `return` are calls of which the agent didn't see that half. For kretprobes, raise `collectors.funclat.maxactive`.",
    unit: "cps",
    empty: "Needs collectors.funclat.functions",
    lines: {
      "{{function}} missed": NODES.rate("function", "function_missed_total"),
      "{{function}} {{missing}}": NODES.rate("function, missing", "function_unmatched_total"),
    },
  }),
];

export const agent: Board = {
  name: "agent",
  description: "Whether the agents work, what they cost, and what they lose.",
  scope: NODES,
  sections: [
    diagnoses(NODES),
    { title: "Health", lines: [figures, health, [restarts]] },
    { title: "Cost", lines: [time, space] },
    { title: "Losses", lines: [losses, limits] },
  ],
};
