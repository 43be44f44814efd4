import { THREAD_STATES, colourOf } from "../colours.js";
import type { Board } from "../dashboard.js";
import { CPUS, type Panel, THREADS, figure, graph, heatmap } from "../panels.js";
import { ACTIVE, STALLED, Scope } from "../promql.js";
import { answerTime, peers } from "./calls.js";
import { diagnoses, ranking, stuckCount } from "./shared.js";

const scope = new Scope(["node", "namespace", "owner", "pod", "container", "cgroup"]);
const active = `(${scope.threads("", ACTIVE)} > 0)`;
const WAITS = "runqueue_wait_seconds";
const NEEDS_BUCKETS = `native histograms in Prometheus, or \`stallscope_${WAITS}\` in \`metrics.classic_buckets\``;

const ratios = [
  figure({
    title: "Stall ratio",
    description:
      "The share of its active time, stalled plus running, that the selection is now stalled. A healthy server's is high too, so judge by Held up.",
    unit: "percentunit",
    empty: "Not active",
    query: `${scope.threads("", STALLED)} / ${active}`,
  }),
  figure({
    title: "Held up",
    description:
      "The share of its active time that goes to stalls which do harm: long waits, and those of saturated threads.",
    unit: "percentunit",
    query: scope.orZero(`${scope.heldUp("")} / ${active}`),
    alarms: [
      [0.1, "orange"],
      [0.25, "red"],
    ],
  }),
];

const figures = [
  figure({
    title: "CPU in use",
    description: "The average number of its threads that are running.",
    unit: CPUS,
    query: scope.orZero(scope.threads("", 'state="running"')),
  }),
  figure({
    title: "Threads",
    description: "All its threads, whatever their state.",
    unit: "none",
    query: `sum(${scope.series("threads")})`,
  }),
  stuckCount(scope),
];

const states = [
  graph({
    title: "Active time by state",
    description:
      "The average number of threads that are running or stalled. All but `running` is time that the workload wanted to work, and couldn't.",
    unit: THREADS,
    lines: { "{{state}}": scope.threads("state", ACTIVE) },
    stacked: true,
    colours: THREAD_STATES,
  }),
  graph({
    title: "Waiting and idle time by state",
    description:
      "Here the kernel can't tell a stall from idleness, so look for a change. `futex` is a contended mutex or a pool with no work. Go and async runtimes wait in `poll` or `futex`.",
    unit: THREADS,
    lines: { "{{state}}": scope.threads("state", 'class=~"waiting|idle"') },
    stacked: true,
    colours: THREAD_STATES,
  }),
];

const blame = graph({
  title: "Who it waits behind",
  description:
    "Its `runqueue` time, by who had the CPU. `self` means more busy threads than it gets CPUs, and `idle` a CPU that was waking up. Each workload names three culprits at a time; the rest are `other`.",
  unit: THREADS,
  lines: {
    "{{culprit_kind}} {{culprit_namespace}} {{culprit}}": `topk(15, ${scope.rate("culprit_kind, culprit_namespace, culprit", "runqueue_blame_seconds_total")})`,
  },
  stacked: true,
});

const otherBlame = (
  [
    [
      "disk",
      "at its disks",
      "`io` time, by who kept the disk busy. `self` is the disk's quiet latency, its own requests or an I/O limit, and `kernel` is the journal or writeback of unknown origin",
    ],
    [
      "lock",
      "for locks",
      "`file_lock` and `kernel` time, by who held the lock. `other` is a holder that isn't known, or a wait for no lock",
    ],
  ] as const
).map(([name, place, meaning]) =>
  graph({
    title: `Who it waits behind ${place}`,
    description: `Its ${meaning}. It is counted only while those waits do harm.`,
    unit: THREADS,
    empty: "No such wait did harm",
    lines: {
      "{{culprit_kind}} {{culprit_namespace}} {{culprit}}": `topk(15, ${scope.rate("culprit_kind, culprit_namespace, culprit", `${name}_blame_seconds_total`)})`,
    },
    stacked: true,
  }),
);

const throttling = graph({
  title: "Throttling",
  description: "The share of its active time in which a CPU quota, its own or an ancestor's, held its threads back.",
  unit: "percentunit",
  lines: { throttled: scope.orZero(`${scope.threads("", 'state="throttled"')} / ${active}`) },
  colours: { throttled: colourOf("throttled") },
});

const waits = [
  heatmap({
    title: "Run-queue waits",
    description: `How long a thread waited each time before it got a CPU. Needs ${NEEDS_BUCKETS}. A diamond is an exemplar, which links to the trace of one long wait.`,
    query: scope.buckets(WAITS),
    empty: `No waits, or no buckets. It needs ${NEEDS_BUCKETS.replaceAll("`", "")}`,
  }),
  graph({
    title: "Length of a run-queue wait",
    description: `The mean is always there. The quantiles need ${NEEDS_BUCKETS}.`,
    unit: "s",
    lines: { p99: scope.quantile(0.99, "", WAITS), p50: scope.quantile(0.5, "", WAITS), mean: scope.mean("", WAITS) },
    exemplars: "p99",
  }),
];

const switches = graph({
  title: "Context switches",
  description: "A thread leaves its CPU voluntarily to wait, and involuntarily when it is preempted or throttled.",
  unit: "cps",
  lines: { "{{kind}}": scope.rate("kind", "context_switches_total") },
});

const stuck = graph({
  title: "Oldest stall of a stuck thread",
  description:
    "A line that keeps rising is one thread that doesn't get out. `stallscope explain --since 10m` on its node gives its name and stack.",
  unit: "s",
  empty: "No stuck thread was seen",
  lines: { "{{state}}": `max by (state) (${scope.series("oldest_stall_seconds")})` },
  colours: THREAD_STATES,
});

/** System calls and kernel functions have the same metrics. */
function calls(label: "syscall" | "function", noun: string, empty: string): Panel[][] {
  const [histogram, legend] = [`${label}_duration_seconds`, `{{${label}}}`];
  const top = (query: string): string => `topk(10, ${query})`;
  const time = graph({
    title: `Time in ${noun}s`,
    description: `The average number of threads inside each of the top ten, waiting included. A call's time counts when it returns.`,
    unit: THREADS,
    empty,
    lines: { [legend]: top(scope.total("sum", label, histogram)) },
  });
  const mean = graph({
    title: `Mean length of a ${noun}`,
    description: "The ten slowest. A call that waits for work, such as a read of an idle socket, is long by nature.",
    unit: "s",
    empty,
    lines: { [legend]: top(scope.mean(label, histogram)) },
  });
  const tail = graph({
    title: `99th percentile of a ${noun}`,
    description: `The ten slowest. Needs native histograms in Prometheus, or \`stallscope_${histogram}\` in \`metrics.classic_buckets\`. A diamond links to the trace of one slow call.`,
    unit: "s",
    empty: `No calls, or no buckets. It needs native histograms in Prometheus, or stallscope_${histogram} in metrics.classic_buckets`,
    lines: { [legend]: top(scope.quantile(0.99, label, histogram)) },
    exemplars: legend,
  });
  const errors = graph({
    title: `Failed ${noun}s`,
    description: "The ten most frequent errors. Some are routine, such as EAGAIN and ENOENT.",
    unit: "cps",
    lines: { [`${legend} {{errno}}`]: top(scope.rate(`${label}, errno`, `${label}_errors_total`)) },
  });
  return [
    [time, mean],
    [tail, errors],
  ];
}

export const workload: Board = {
  name: "workload",
  description: "Where one workload's time goes. Each panel sums over all that the variables select.",
  scope,
  sections: [
    diagnoses(scope),
    { title: "Where the time goes", lines: [ratios, figures, states] },
    { title: "Answers and replies", lines: [[answerTime(scope), peers(scope)]] },
    { title: "Waiting for a CPU", lines: [[blame, throttling], waits] },
    { title: "Waiting for disks and locks", lines: [otherBlame] },
    { title: "Threads", lines: [[stuck, switches]] },
    { title: "Each replica and container", lines: [[ranking(scope, "all")]] },
    {
      title: "System calls",
      collapsed: true,
      lines: calls("syscall", "system call", "Needs collectors.syscalls.enabled"),
    },
    {
      title: "Kernel functions",
      collapsed: true,
      lines: calls("function", "kernel function", "Needs collectors.funclat.functions"),
    },
  ],
};
