import { THREAD_STATES, colourOf } from "../colours.js";
import type { Board } from "../dashboard.js";
import { OWNER_LINE } from "../links.js";
import { CPUS, THREADS, graph, heatmap } from "../panels.js";
import { INTERVAL, NODES, OWNER, OWNER_LEGEND } from "../promql.js";
import { diagnoses, ranking, stallsByState } from "./shared.js";

const NEEDS_SCHEDSTAT = "Needs /proc/schedstat";
const NEEDS_SYSCTL = "Needs kernel.sched_schedstats=1";
const NEEDS_BRANCHES = "Needs collectors.lbr.enabled, and a CPU that reports this";

function schedstat(by: string, counter: string): string {
  return NODES.rate(by, `schedstat_${counter}_total`);
}

function average(by: string, metric: string, matcher?: string): string {
  return `avg by (${by}) (rate(${NODES.series(metric, matcher)}[${INTERVAL}]))`;
}

function perBranch(metric: string): string {
  return `topk(10, ${NODES.rate(OWNER, metric)}\n/ (${NODES.rate(OWNER, "lbr_branches_total")} > 0))`;
}

const neighbours = [
  graph({
    title: "Who uses the CPUs",
    description: "The ten workloads that run the most. `/` holds the kernel's threads.",
    unit: CPUS,
    lines: { [OWNER_LEGEND]: `topk(10, ${NODES.threads(OWNER, 'state="running"')})` },
    link: OWNER_LINE,
  }),
  graph({
    title: "Who keeps others waiting",
    description: "Threads of other workloads that wait for a CPU while this culprit has it.",
    unit: THREADS,
    empty: "No workload waited behind another",
    lines: {
      "{{culprit_kind}} {{culprit_namespace}} {{culprit}}": `topk(10, ${NODES.rate("culprit_kind, culprit_namespace, culprit", "runqueue_blame_seconds_total", 'culprit_kind=~"pod|cgroup|kernel"')})`,
    },
  }),
];

const pressure = graph({
  title: "Pressure",
  description:
    "The kernel's own share of the time in which some task was stalled on a resource. With several nodes, their average.",
  unit: "percentunit",
  empty: "Needs /proc/pressure",
  lines: { "{{resource}}": average("resource", "pressure_seconds_total", 'kind="some"') },
  colours: { cpu: colourOf("runqueue"), io: colourOf("io"), memory: colourOf("memory") },
});

const lengths = [
  heatmap({
    title: "Stalls by length",
    description:
      "Finished stalls of every kind. Without native histograms, each bucket is four times the last. A diamond links to the trace of one long stall.",
    query: NODES.buckets("stall_seconds"),
  }),
  graph({
    title: "99th percentile of a stall",
    description: "By state. It is within 20% of the truth with native histograms, and within a factor of 4 without.",
    unit: "s",
    lines: { "{{state}}": NODES.quantile(0.99, "state", "stall_seconds") },
    exemplars: "{{state}}",
    colours: THREAD_STATES,
  }),
];

const scheduler = [
  graph({
    title: "Busy time by CPU",
    description: "The share of the time in which a task ran. With several nodes, their average.",
    unit: "percentunit",
    empty: NEEDS_SCHEDSTAT,
    lines: { "CPU {{cpu}}": average("cpu", "schedstat_running_seconds_total") },
  }),
  graph({
    title: "Queue length by CPU",
    description:
      "The average number of runnable tasks that wait. A queue on one CPU while others are idle points to affinity or a cpuset.",
    unit: THREADS,
    empty: NEEDS_SCHEDSTAT,
    lines: { "CPU {{cpu}}": average("cpu", "schedstat_waiting_seconds_total") },
  }),
  graph({
    title: "Time slices",
    description: "How long a task runs once it has a CPU, and how long it waited for that, on average.",
    unit: "s",
    empty: NEEDS_SCHEDSTAT,
    lines: {
      ran: `${schedstat("", "running_seconds")} / ${schedstat("", "timeslices")}`,
      waited: `${schedstat("", "waiting_seconds")} / ${schedstat("", "timeslices")}`,
    },
    colours: { ran: colourOf("running"), waited: colourOf("runqueue") },
  }),
];

const balancing = [
  graph({
    title: "Attempts to balance",
    description:
      "By level, from SMT to NUMA, and by what the CPU was doing. `newidle` is a CPU that has just run out of work.",
    unit: "cps",
    empty: NEEDS_SYSCTL,
    lines: { "{{domain}} {{idle}}": schedstat("domain, idle", "balance_attempts") },
  }),
  graph({
    title: "Attempts that fail",
    description:
      "The share that found an imbalance and could move no task, as when tasks are pinned or their cache is warm.",
    unit: "percentunit",
    empty: NEEDS_SYSCTL,
    lines: {
      "{{domain}}": `${schedstat("domain", "balance_failures")}\n/ (${schedstat("domain", "balance_attempts")} > 0)`,
    },
  }),
];

const moves = [
  graph({
    title: "Tasks moved",
    description:
      "Pulled by a less busy CPU, or pushed by stopping a busy one. A move across NUMA nodes costs the most.",
    unit: "cps",
    empty: NEEDS_SYSCTL,
    lines: {
      "{{domain}} pulled": schedstat("domain", "balance_pulled_tasks"),
      "{{domain}} pushed": schedstat("domain", "active_balance_pushed_tasks"),
    },
  }),
  graph({
    title: "Wakeups",
    description: "Of a task on the waker's own CPU, or under the narrowest level that holds both CPUs.",
    unit: "cps",
    empty: NEEDS_SYSCTL,
    lines: { "same CPU": schedstat("", "local_wakeups"), "{{domain}}": schedstat("domain", "remote_wakeups") },
    stacked: true,
  }),
];

const branches = [
  graph({
    title: "Mispredicted branches",
    description:
      "The share of the sampled taken branches that the CPU had mispredicted, for the ten worst workloads. `/debug/lbr` on the agent says which.",
    unit: "percentunit",
    empty: NEEDS_BRANCHES,
    lines: { [OWNER_LEGEND]: perBranch("lbr_mispredicted_branches_total") },
  }),
  graph({
    title: "Cycles between branches",
    description: "The average from one sampled taken branch to the next, for the ten highest workloads.",
    unit: "suffix: cycles",
    empty: NEEDS_BRANCHES,
    lines: { [OWNER_LEGEND]: perBranch("lbr_cycles_total") },
  }),
];

export const node: Board = {
  name: "node",
  description: "One node's stalls, scheduler, load balancing and branches.",
  scope: NODES,
  sections: [
    diagnoses(NODES),
    { title: "Stalls", lines: [[stallsByState(NODES), pressure], neighbours, [ranking(NODES)], lengths] },
    { title: "Scheduler", lines: [scheduler] },
    { title: "Load balancing", lines: [balancing, moves] },
    { title: "Branches", collapsed: true, lines: [branches] },
  ],
};
