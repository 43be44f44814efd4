// Who waits for whose replies, and how quickly workloads answer.

import { type Panel, graph, panel } from "../panels.js";
import { OWNER, OWNER_LEGEND, RANGE, type Scope } from "../promql.js";

const WAIT = "reply_wait_seconds_total";
const ANSWERS = "answer_seconds";
const PEER = "culprit_namespace, culprit";

/** Adds `namespace/owner`, or a cgroup's path, as the label `name`. */
function named(query: string, name: string, namespace: string, ...rest: string[]): string {
  const whole = `label_join(${query}, "${name}", "", ${rest.map((label) => `"${label}"`).join(", ")})`;
  const joined = `label_join(${whole}, "${name}", "/", "${namespace}", "${name}")`;
  return `label_replace(${joined}, "${name}", "$1", "${name}", "/(/.*)")`;
}

export function callGraph(scope: Scope): Panel {
  const pairs = scope.rate(`namespace, owner, cgroup, ${PEER}`, WAIT, 'culprit_kind=~"pod|cgroup"', RANGE);
  const sources = named(`topk(40, ${pairs} > 0)`, "source", "namespace", "owner", "cgroup");
  const edges = named(sources, "target", "culprit_namespace", "culprit");
  const expr = `sum by (id, source, target) (label_join(${edges}, "id", " ", "source", "target"))`;
  const about = {
    title: "Who waits for whom",
    description:
      "An arrow leads from a caller to a peer on the same node. Its figure is the average number of calls that waited for a reply in the time range; the 40 largest are drawn. A watch or a long poll counts too.",
  };
  return {
    ...panel(about, "nodeGraph", 12, [{ expr, format: "table", instant: true, range: false }]),
    transformations: [
      { id: "organize", options: { excludeByName: { Time: true }, renameByName: { Value: "mainstat" } } },
    ],
    fieldConfig: { defaults: { decimals: 2 }, overrides: [] },
  };
}

export function slowestAnswers(scope: Scope): Panel {
  return graph({
    title: "Mean answer time",
    description: "From a request's arrival to the first byte of its answer, for the ten slowest workloads.",
    unit: "s",
    empty: "No request was answered",
    lines: { [OWNER_LEGEND]: `topk(10, ${scope.mean(OWNER, ANSWERS)})` },
  });
}

export function answerTime(scope: Scope): Panel {
  return graph({
    title: "Answer time",
    description: `From a request's arrival to the first byte of its answer. The quantiles need native histograms in Prometheus, or \`stallscope_${ANSWERS}\` in \`metrics.classic_buckets\`. A diamond links to the trace of one slow answer.`,
    unit: "s",
    empty: "It answered no request",
    lines: {
      p99: scope.quantile(0.99, "", ANSWERS),
      p50: scope.quantile(0.5, "", ANSWERS),
      mean: scope.mean("", ANSWERS),
    },
    exemplars: "p99",
  });
}

export function peers(scope: Scope): Panel {
  return graph({
    title: "Whose replies it waits for",
    description:
      "The average number of its calls that wait, by peer. Each workload names three peers at a time; the rest, and those on other nodes, are `other`.",
    unit: "none",
    empty: "It made no call",
    lines: {
      "{{culprit_kind}} {{culprit_namespace}} {{culprit}}": `topk(15, ${scope.rate(`culprit_kind, ${PEER}`, WAIT)})`,
    },
    stacked: true,
  });
}
