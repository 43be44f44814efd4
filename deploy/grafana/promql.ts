// The pieces that queries are made of.

/** The labels that tell workloads apart. Each has only some, by where it runs and by `metrics.level`. */
export const WORKLOAD = "instance, namespace, owner, pod, container, cgroup";
/** The same without the replica. */
export const OWNER = "namespace, owner, container, cgroup";
export const OWNER_LEGEND = "{{namespace}} {{owner}} {{container}} {{cgroup}}";

/** The dashboards' variables, from the widest to the narrowest, with the label that each filters. */
export const VARIABLES = {
  node: "instance",
  namespace: "namespace",
  owner: "owner",
  pod: "pod",
  container: "container",
  cgroup: "cgroup",
} as const;
export type Variable = keyof typeof VARIABLES;

/**
 * A hidden variable that goes before `sum` or `count`. VictoriaMetrics refuses a whole query that names
 * `histogram_sum`, so there it is a plus sign. It is told from Prometheus by dropping NaN.
 */
export const NATIVE = "native";
export const NATIVE_QUERY =
  'label_replace(count(vector(NaN)), "prefix", "histogram_", "", "") or on () label_replace(vector(1), "prefix", "+", "", "")';

export const INTERVAL = "$__rate_interval";
export const RANGE = "$__range";
export const STALLED = 'class="stalled"';
export const ACTIVE = 'class=~"stalled|working"';
/** A workload is stalled if it is held up for this many seconds a second, and this share of its active time besides. `stallscope explain` has the same. */
const FLOOR = 0.02;
const SHARE = 0.1;

/** The series that some variables select. Metrics are named without `stallscope_`. */
export class Scope {
  constructor(readonly variables: Variable[]) {}

  series(metric: string, matcher?: string): string {
    const matchers = this.variables.map((name) => `${VARIABLES[name]}=~"$${name}"`);
    if (matcher) matchers.push(matcher);
    return `stallscope_${metric}${matchers.length > 0 ? `{${matchers.join(", ")}}` : ""}`;
  }

  rate(by: string, metric: string, matcher?: string, window = INTERVAL): string {
    return `${sum(by)}(rate(${this.series(metric, matcher)}[${window}]))`;
  }

  /** Seconds a second, which is the average number of threads. */
  threads(by: string, matcher?: string, window = INTERVAL): string {
    return this.rate(by, "thread_seconds_total", matcher, window);
  }

  /** The same for the stalls that did harm. */
  heldUp(by: string, window = INTERVAL): string {
    return this.rate(by, "held_up_seconds_total", undefined, window);
  }

  /** The workloads that count as stalled, with the time that they are held up. */
  stalled(window = INTERVAL): string {
    return `(${this.heldUp(WORKLOAD, window)}\n> ${FLOOR} + ${SHARE} * ${this.threads(WORKLOAD, ACTIVE, window)})`;
  }

  /** For what has no series until it happens: 0, but only while threads are being measured. */
  orZero(query: string): string {
    return `${query}\nor 0 * sum(${this.series("threads")})`;
  }

  /** A histogram's count or sum. Prometheus stores either the native histogram or these series. */
  total(part: "count" | "sum", by: string, histogram: string): string {
    return `\${${NATIVE}:raw}${part}(${this.rate(by, histogram)})\nor ${this.rate(by, `${histogram}_${part}`)}`;
  }

  mean(by: string, histogram: string): string {
    return `(${this.total("sum", by, histogram)})\n/ ((${this.total("count", by, histogram)}) > 0)`;
  }

  /** Where there is no bucket but +Inf, a quantile is NaN, which the comparison leaves out. */
  quantile(rank: number, by: string, histogram: string): string {
    const classic = this.rate(by ? `${by}, le` : "le", `${histogram}_bucket`);
    return `histogram_quantile(${rank}, ${this.rate(by, histogram)}) >= 0\nor histogram_quantile(${rank}, ${classic}) >= 0`;
  }

  /** Native buckets if there are any, or else classic ones, unless +Inf is the only one. */
  buckets(histogram: string): string {
    const classic = `${histogram}_bucket`;
    const finite = this.series(classic, 'le!="+Inf"');
    return `${this.rate("", histogram)}\nor on () (${this.rate("le", classic)} and on () ${finite})`;
  }
}

function sum(by: string): string {
  return by ? `sum by (${by}) ` : "sum";
}

export const NODES = new Scope(["node"]);
