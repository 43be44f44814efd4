import { THREAD_STATES } from "../colours.js";
import type { Board } from "../dashboard.js";
import { NODE_LINE, OWNER_LINE, WORKLOAD_ROW } from "../links.js";
import { THREADS, figure, graph } from "../panels.js";
import { ACTIVE, NODES, OWNER, OWNER_LEGEND, RANGE, STALLED, Scope, WORKLOAD } from "../promql.js";
import { table } from "../table.js";
import { callGraph, slowestAnswers } from "./calls.js";
import { WORKLOAD_COLUMNS, diagnoses, ranking, stallsByState, stuckCount } from "./shared.js";

const scope = new Scope(["node", "namespace"]);
const ratios = `${scope.threads(WORKLOAD, STALLED)}\n/ ${scope.threads(WORKLOAD, ACTIVE)}\nand ${scope.stalled()}`;
const agents = NODES.series("build_info");

const figures = [
  figure({
    title: "Stalled workloads",
    description:
      "Workloads that long waits now hold up for over a tenth of their active time, as `stallscope explain` judges it.",
    unit: "none",
    query: scope.orZero(`count(${scope.stalled()})`),
    alarms: [[1, "orange"]],
  }),
  stuckCount(scope),
  figure({
    title: "Workloads",
    description:
      "Containers, systemd units and other cgroups that are measured; or pods or owners, by `metrics.level`.",
    unit: "none",
    query: `count(${scope.series("threads")})`,
  }),
  figure({
    title: "Nodes not measured",
    description:
      "Nodes whose agent is up, but reports no workloads: its `offcpu` collector can't run, or has failed. See the agent dashboard.",
    unit: "none",
    query: `count(${agents} unless on (instance) ${NODES.series("threads")})\nor 0 * count(${agents})`,
    alarms: [[1, "red"]],
  }),
];

const worstReplicas = graph({
  title: "Stall ratio of the worst replica",
  description: "The ten highest stall ratios at each time, of the workloads that count as stalled.",
  unit: "percentunit",
  empty: "No workload is stalled",
  lines: { [OWNER_LEGEND]: `topk(10, max by (${OWNER}) (${ratios}))` },
  link: OWNER_LINE,
});

const nodes = graph({
  title: "Stalled threads by node",
  description:
    "The ten nodes with the most stalled threads at each time. If one stands out, suspect the node or a neighbour rather than the workload.",
  unit: THREADS,
  lines: { "{{instance}}": `topk(10, ${scope.threads("instance", STALLED)})` },
  link: NODE_LINE,
});

const pairs = scope.rate(
  `${WORKLOAD}, culprit_namespace, culprit`,
  "runqueue_blame_seconds_total",
  'culprit_kind=~"pod|cgroup"',
  RANGE,
);
const blame = table({
  title: "Who waits behind whom",
  description:
    "The 25 largest waits for a CPU that another workload, the culprit, was using, of the workloads that count as stalled. Averaged over the time range.",
  labels: [...WORKLOAD_COLUMNS, "culprit_namespace", "culprit"],
  values: [
    { title: "Waiting", unit: THREADS, query: `topk(25, ${pairs} > 0\nand on (${WORKLOAD}) ${scope.stalled(RANGE)})` },
  ],
  links: WORKLOAD_ROW,
});

const stuck = table({
  title: "Longest stalls of stuck threads",
  description:
    "Workloads that had a stuck thread in the time range, and the greatest age that its stall was seen to reach. Empty if none had.",
  labels: [...WORKLOAD_COLUMNS, "state"],
  values: [
    {
      title: "Stuck for",
      unit: "s",
      query: `topk(25, max by (${WORKLOAD}, state) (max_over_time(${scope.series("oldest_stall_seconds")}[${RANGE}])))`,
    },
  ],
  links: WORKLOAD_ROW,
  colours: THREAD_STATES,
});

export const cluster: Board = {
  name: "cluster",
  description: "Which workloads are stalled, on what, and behind whom. Start here.",
  scope,
  sections: [
    diagnoses(scope),
    { title: "Who is stalled", lines: [figures, [ranking(scope)], [worstReplicas, stallsByState(scope), nodes]] },
    { title: "Waiting for replies", lines: [[callGraph(scope), slowestAnswers(scope)]] },
    { title: "Why", lines: [[blame], [stuck]] },
  ],
};
