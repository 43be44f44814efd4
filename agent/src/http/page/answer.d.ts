// What /page/answer gives. The Rust side is answer.rs and analysis/src/render/page/.

/** By the state's name. States with no time are left out. */
export type Seconds = Partial<Record<string, number>>;

/** A function's name, and whether it is the kernel's. */
export type Frame = [string, boolean];

/** In seconds since 1970. */
export type Span = [number, number];

export interface State {
  name: string;
  class: string;
  meaning: string;
  colour: string;
}

export interface Bar {
  start: number;
  end: number;
  seconds: Seconds;
}

export interface Incident {
  start: number;
  end: number;
  ongoing: boolean;
  workload: string;
  summary: string;
}

export interface Timeline {
  window: Span;
  oldest: Span;
  is_pressure: boolean;
  bars: Bar[];
  gaps: Span[];
  incident_count: number;
  incidents: Incident[];
  problem: string | null;
}

export interface Collector {
  name: string;
  state: string;
  cause: string | null;
  remedy: string | null;
}

export interface Workload {
  name: string;
  threads: number;
  seconds: Seconds;
  stalled_seconds: number;
  stall_ratio: number;
  stalled: boolean;
  cause: string | null;
  stuck_threads: number;
}

export interface Verdict {
  workload: string;
  kind: string;
  culprit: string | null;
  summary: string;
  details: string[];
  remedy: string;
  ongoing: boolean;
  workloads: number;
  chain: Hop[];
}

export interface Hop {
  arrow: string;
  workload: string | null;
  resource: string | null;
  node: string | null;
}

export interface Blame {
  victim: string;
  state: string;
  culprit: string;
  kind: string;
  is_measured: boolean;
  seconds: number;
  share: number;
}

export interface Wait {
  workload: string;
  thread: string;
  tid: number;
  state: string | null;
  seconds: number;
  /** Innermost first. */
  stack: Frame[];
}

export interface Stuck extends Wait {
  ongoing: boolean;
  at_least: boolean;
  mount: { path: string; file_system: string; source: string } | null;
}

export interface SlowEvent extends Wait {
  name: string;
  end: number;
  culprit_kind: string | null;
  culprit: string | null;
  failure: string | null;
}

export interface Flame {
  states: string;
  functions: Frame[];
  /** `frames` are places in `functions`, outermost first. */
  stacks: { state: string; seconds: number; frames: number[] }[];
}

export interface Peer {
  workload: string | null;
  target: string | null;
  awaited: "reply" | "lookup" | "connection" | "child";
  waited_seconds: number;
  slow_mean_seconds: number | null;
  failed: number;
}

export interface Answers {
  per_second: number;
  mean_seconds: number | null;
  usual_seconds: number | null;
  slow_share: number;
  slow_mean_seconds: number | null;
  open: number;
}

export interface Role {
  name: string;
  threads: number;
  /** By class. */
  seconds: Seconds;
  mostly: string | null;
}

export interface Detail {
  has_sockets: boolean;
  answers: Answers | null;
  peers: Peer[];
  callers: Peer[];
  roles: Role[];
  flame: Flame;
}

export interface Agent {
  rest_seconds: number;
  collectors: Collector[];
  is_stored: boolean;
  has_stacks: boolean;
  stuck_threshold_seconds: number;
  trace_threshold_seconds: number;
}

export interface Answer {
  node: string;
  nodes: string[];
  version: string;
  /** `null` for a recording. */
  agent: Agent | null;
  now: number;
  states: State[];
  timeline: Timeline | null;
  stretch: Span | null;
  measured_seconds: number;
  /** Of CPUs, memory and disks. */
  pressure: [number, number, number] | null;
  dropped: number;
  workload_count: number;
  stalled_count: number;
  match_count: number;
  workloads: Workload[];
  verdict_count: number;
  verdicts: Verdict[];
  unexplained: { workload: string; text: string }[];
  ruled_out: string[];
  findings: { workload: string; cause: string | null; text: string }[];
  notes: string[];
  blame: Blame[];
  stuck_count: number;
  stuck: Stuck[];
  event_count: number;
  events: SlowEvent[];
  detail: Detail | null;
}
