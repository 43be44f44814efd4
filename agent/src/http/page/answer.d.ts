// What /page/answer gives. The Rust side is answer.rs and analysis/src/render/page/.

/** By the state's name. States with no time are left out. */
export type Seconds = Partial<Record<string, number>>;

/** A function's name, and whether it is the kernel's. */
export type Frame = [string, boolean];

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

export interface Collector {
  name: string;
  state: string;
  problem: { cause: string; remedy: string } | null;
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
}

export interface Blame {
  victim: string;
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

export interface Answer {
  node: string;
  version: string;
  rest_seconds: number;
  collectors: Collector[];
  has_stacks: boolean;
  stuck_threshold_seconds: number;
  trace_threshold_seconds: number;
  now: number;
  states: State[];
  timeline: Bar[];
  pressure: Bar[];
  stretch: [number, number] | null;
  dropped: number;
  workload_count: number;
  stalled_count: number;
  match_count: number;
  workloads: Workload[];
  verdict_count: number;
  verdicts: Verdict[];
  not_seen: string;
  findings: { workload: string; cause: string | null; text: string }[];
  notes: string[];
  blame: Blame[];
  stuck_count: number;
  stuck: Stuck[];
  events: SlowEvent[];
  flame: Flame | null;
}
