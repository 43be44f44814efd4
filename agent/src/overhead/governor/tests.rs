use Effort::{Full, Lean, Paused};

use super::*;

const BUDGET: f64 = 0.01;
const OFFCPU: usize = 0;
const SYSCALLS: usize = 1;

/// In budgets: what each collector costs in full, and the rest of the agent.
#[derive(Clone, Copy, Default)]
struct Load {
    switches: f64,
    /// What the switches cost besides, with no more of them.
    surcharge: f64,
    calls: f64,
    requests: f64,
}

struct Node {
    governor: Governor,
    /// In budgets, for each interval.
    spent: Vec<f64>,
}

impl Node {
    fn new() -> Self {
        let seats = vec![Seat::new(Worth::Essential, true), Seat::new(Worth::Optional, true)];
        Self { governor: Governor::new(BUDGET, seats), spent: Vec::new() }
    }

    fn orders(&self) -> [Order; 2] {
        [OFFCPU, SYSCALLS].map(|index| self.governor.seats[index].order)
    }

    /// Returns each change of effort, and its interval.
    fn bear(&mut self, load: Load, intervals: usize) -> Vec<(usize, [Effort; 2])> {
        let mut changes = Vec::new();
        for interval in 1..=intervals {
            let before = self.orders().map(|order| order.effort);
            let part = |effort, full: f64, load| {
                let kernel = BUDGET * full * [1.0, 0.6, 0.0][effort as usize];
                Part { is_measuring: effort != Paused, kernel, all: kernel, load }
            };
            let mut parts = vec![
                part(before[OFFCPU], load.switches + load.surcharge, Some(load.switches)),
                part(before[SYSCALLS], load.calls, None),
            ];
            parts[OFFCPU].all += BUDGET * load.requests;
            let total = parts.iter().map(|part| part.all).sum::<f64>();
            self.spent.push(total / BUDGET);
            self.governor.add(Sample { total, parts });
            let after = self.orders().map(|order| order.effort);
            changes.extend((after != before).then_some((interval, after)));
        }
        changes
    }

    fn efforts(&mut self, load: Load, intervals: usize) -> Vec<[Effort; 2]> {
        self.bear(load, intervals).into_iter().map(|(_, efforts)| efforts).collect()
    }
}

const QUIET: Load = Load { switches: 0.2, surcharge: 0.0, calls: 0.01, requests: 0.0 };

#[test]
fn a_storm_of_switches_takes_thread_states_last_and_they_are_back_first() {
    let mut node = Node::new();
    let shed = node.efforts(Load { switches: 8.0, ..QUIET }, 1000);
    assert_eq!(shed, [[Lean, Full], [Lean, Lean], [Lean, Paused], [Paused, Paused]]);
    let restored = node.efforts(QUIET, 100);
    assert_eq!(restored, [[Lean, Paused], [Lean, Lean], [Full, Lean], [Full, Full]]);
    assert_eq!(node.orders(), [Order::default(); 2]);
}

#[test]
fn a_storm_of_calls_costs_only_their_collector_whose_trials_get_rarer() {
    let mut node = Node::new();
    let changes = node.bear(Load { calls: 20.0, ..QUIET }, 1000);
    assert!(changes.iter().all(|(_, efforts)| efforts[OFFCPU] == Full));
    let trials = changes.iter().skip(1).filter(|(_, efforts)| efforts[SYSCALLS] == Lean);
    let trials: Vec<_> = trials.map(|(interval, _)| *interval).collect();
    let gaps: Vec<_> = trials.windows(2).map(|pair| pair[1] - pair[0] - 1).collect();
    assert_eq!(gaps, [30, 60, 120, 240, 240, 240]);
    assert!(node.spent.iter().sum::<f64>() / 1000.0 < 1.0);
}

#[test]
fn a_load_just_over_the_budget_sheds_stacks_and_tries_them_ever_more_rarely() {
    let changes = Node::new().bear(Load { switches: 1.3, ..QUIET }, 4000);
    let trials = changes.iter().filter(|(_, efforts)| *efforts == [Full, Full]);
    assert_eq!(trials.map(|(interval, _)| *interval).collect::<Vec<_>>(), [243, 726, 1689, 3612]);
}

#[test]
fn a_node_that_always_takes_most_of_the_budget_gets_all_back_after_a_storm() {
    let (mut node, usual) = (Node::new(), Load { switches: 0.75, ..QUIET });
    assert_eq!(node.efforts(Load { calls: 20.0, ..usual }, 10).last(), Some(&[Full, Paused]));
    assert_eq!(node.efforts(usual, 500).last(), Some(&[Full, Full]));
}

#[test]
fn thread_states_come_back_although_the_forecast_was_made_from_dear_switches() {
    let mut node = Node::new();
    let forks = Load { switches: 1.0, surcharge: 4.0, ..QUIET };
    assert_eq!(node.efforts(forks, 20).last(), Some(&[Paused, Paused]));
    let restored = node.efforts(Load { switches: 1.0, ..QUIET }, 600);
    assert_eq!(restored.first(), Some(&[Lean, Paused]));
}

#[test]
fn one_burst_sheds_nothing_but_many_do() {
    let (mut node, burst) = (Node::new(), Load { switches: 5.0, ..QUIET });
    assert!(node.bear(burst, 2).is_empty() && node.bear(QUIET, 100).is_empty());
    let changes = (0..10).flat_map(|_| [node.efforts(burst, 1), node.efforts(QUIET, 2)].concat());
    assert_eq!(changes.collect::<Vec<_>>().first(), Some(&[Lean, Full]));
}

#[test]
fn no_flood_of_requests_stops_thread_states() {
    assert_eq!(Node::new().efforts(Load { requests: 10.0, ..QUIET }, 500), [[Lean, Full]]);
}
