use Detail::{Full, Lean, Paused};

use super::*;

const BUDGET: f64 = 0.01;
const OFFCPU: usize = 0;
const SYSCALLS: usize = 1;

/// In budgets: what each collector costs in full, and the rest of the agent.
#[derive(Clone, Copy, Default)]
struct Load {
    switches: f64,
    calls: f64,
    requests: f64,
    symbols: f64,
}

struct Node {
    governor: Governor,
    /// In budgets, for each interval.
    spent: Vec<f64>,
}

/// The thinning of `offcpu`, and the effort of `syscalls`.
type Orders = (u8, Detail);

impl Node {
    fn new() -> Self {
        let allowances = vec![
            Allowance::new(Priority::Essential, false, 10),
            Allowance::new(Priority::Optional, true, 0),
        ];
        Self { governor: Governor::new(BUDGET, allowances), spent: Vec::new() }
    }

    fn orders(&self) -> Orders {
        let allowances = &self.governor.allowances;
        assert_eq!(allowances[OFFCPU].detail, Full);
        (allowances[OFFCPU].events.step, allowances[SYSCALLS].detail)
    }

    /// Returns each change, and its interval.
    fn bear(&mut self, load: Load, intervals: usize) -> Vec<(usize, Orders)> {
        let mut changes = Vec::new();
        for interval in 1..=intervals {
            let before @ (step, detail) = self.orders();
            // A fifth of a switch's cost stays until the hook is detached.
            let [stride, duty] = [step.min(5), step.saturating_sub(5)].map(|n| f64::from(1 << n));
            let switches = BUDGET * load.switches * (0.2 + 0.8 / stride) / duty;
            let symbols = BUDGET * load.symbols
                / f64::from(1 << self.governor.allowances[OFFCPU].stacks.step);
            let calls = BUDGET * load.calls * [1.0, 0.6, 0.0][detail as usize];
            let parts = vec![
                Part {
                    is_measuring: true,
                    kernel: switches,
                    symbols,
                    all: switches + symbols + BUDGET * load.requests,
                },
                Part { is_measuring: detail != Paused, kernel: calls, symbols: 0.0, all: calls },
            ];
            let total = parts.iter().map(|part| part.all).sum::<f64>();
            self.spent.push(total / BUDGET);
            self.governor.add(Sample { total, parts });
            changes.extend((self.orders() != before).then_some((interval, self.orders())));
        }
        changes
    }

    fn changes(&mut self, load: Load, intervals: usize) -> Vec<Orders> {
        self.bear(load, intervals).into_iter().map(|(_, orders)| orders).collect()
    }

    fn mean_of_last(&self, intervals: usize) -> f64 {
        self.spent.iter().rev().take(intervals).sum::<f64>() / intervals as f64
    }
}

const QUIET: Load = Load { switches: 0.2, calls: 0.01, requests: 0.1, symbols: 0.0 };

#[test]
fn any_storm_of_switches_is_soon_within_the_budget_and_all_detail_is_soon_back() {
    for switches in [1.2, 2.0, 3.5, 8.0, 30.0, 100.0] {
        let mut node = Node::new();
        node.bear(Load { switches, ..QUIET }, 15);
        node.bear(Load { switches, ..QUIET }, 1000);
        let (step, detail) = node.orders();
        let spent = node.mean_of_last(1000);
        assert!(
            (0.4..1.0).contains(&spent) && detail == Full,
            "{switches}: {spent} at step {step}"
        );
        node.bear(QUIET, 30);
        assert_eq!(node.orders(), (0, Full), "{switches}");
    }
}

#[test]
fn a_storm_of_calls_costs_only_their_collector_whose_trials_get_rarer() {
    let mut node = Node::new();
    let changes = node.bear(Load { calls: 20.0, ..QUIET }, 1000);
    assert!(changes.iter().all(|(_, (step, _))| *step == 0));
    let trials = changes.iter().skip(1).filter(|(_, (_, detail))| *detail == Lean);
    let trials: Vec<_> = trials.map(|(interval, _)| *interval).collect();
    let gaps: Vec<_> = trials.windows(2).map(|pair| pair[1] - pair[0] - 1).collect();
    assert_eq!(gaps, [30, 60, 120, 240, 240, 240]);
    assert!(node.mean_of_last(1000) < 1.0);
}

#[test]
fn in_both_storms_at_once_thread_states_are_thinned_and_calls_go() {
    let mut node = Node::new();
    node.bear(Load { switches: 8.0, calls: 8.0, ..QUIET }, 1000);
    assert!(matches!(node.orders(), (1.., Paused)) && node.mean_of_last(900) < 1.0);
}

#[test]
fn a_node_that_always_takes_most_of_the_budget_gets_all_back_after_a_storm() {
    let (mut node, usual) = (Node::new(), Load { switches: 0.75, ..QUIET });
    assert!(matches!(node.changes(Load { calls: 20.0, ..usual }, 15).last(), Some((_, Paused))));
    assert_eq!(node.changes(usual, 600).last(), Some(&(0, Full)));
}

#[test]
fn one_burst_changes_nothing_but_many_do() {
    let (mut node, burst) = (Node::new(), Load { switches: 5.0, ..QUIET });
    assert!(node.bear(burst, 2).is_empty() && node.bear(QUIET, 100).is_empty());
    let changes = (0..10).flat_map(|_| [node.changes(burst, 1), node.changes(QUIET, 2)].concat());
    assert!(matches!(changes.collect::<Vec<_>>().first(), Some((1.., Full))));
}

#[test]
fn no_flood_of_requests_thins_a_quiet_node() {
    assert_eq!(Node::new().changes(Load { requests: 10.0, ..QUIET }, 500), []);
}

#[test]
fn dear_symbols_cost_stacks_and_no_switches() {
    let mut node = Node::new();
    assert_eq!(node.changes(Load { symbols: 10.0, ..QUIET }, 500), []);
    assert!(node.mean_of_last(490) < 1.0);
    node.bear(QUIET, 10);
    assert_eq!(node.governor.allowances[OFFCPU].stacks.step, 0);
}
