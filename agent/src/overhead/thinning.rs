//! Decides how thinly a collector samples that must never be paused. Costs are shares of the budget.

/// It may take this much whatever the rest of the agent does, so that no flood of requests can blind it.
pub const GUARANTEED: f64 = 0.25;
/// It aims to keep the whole under this.
const TARGET: f64 = 0.9;
/// The intervals that a step is kept for at least. That doubles each time that easing was too early.
pub const SHORTEST_STAY: u64 = 5;
const LONGEST_STAY: u64 = 120;
/// A step may cost less than twice the next, so after this many intervals it is simply tried.
const TRIAL_GAP: u64 = 60;

pub struct Thinning {
    pub step: u8,
    most_steps: u8,
    changed_at: u64,
    has_eased: bool,
    /// The cost when it last did.
    eased_at_cost: f64,
    stay: u64,
}

/// By how many halvings a `cost` is over the room that the `rest` leaves it.
fn excess(cost: f64, rest: f64) -> f64 {
    (cost / (TARGET - rest).max(GUARANTEED)).log2()
}

impl Thinning {
    pub fn new(most_steps: u8) -> Self {
        Self {
            step: 0,
            most_steps,
            changed_at: 0,
            has_eased: false,
            eased_at_cost: 0.0,
            stay: SHORTEST_STAY,
        }
    }

    pub fn can_tighten(&self) -> bool {
        self.step < self.most_steps
    }

    pub fn tighten(&mut self, now: u64, cost: f64, rest: f64) {
        let is_relapse = self.has_eased && now - self.changed_at <= 2 * SHORTEST_STAY;
        self.stay = if is_relapse { (self.stay * 2).min(LONGEST_STAY) } else { SHORTEST_STAY };
        let steps = excess(cost, rest).ceil().max(1.0) as u8;
        self.step = self.step.saturating_add(steps).min(self.most_steps);
        self.changed_at = now;
        self.has_eased = false;
    }

    /// Returns whether it has.
    pub fn ease(&mut self, now: u64, cost: f64, rest: f64) -> bool {
        let stayed = now - self.changed_at;
        let spare = -excess(cost, rest);
        // Once the load has fallen, earlier relapses say nothing.
        if cost < self.eased_at_cost / 2.0 {
            self.stay = SHORTEST_STAY;
        }
        let is_worth_a_try = stayed >= TRIAL_GAP.max(self.stay) && spare > 0.0;
        if self.step == 0 || stayed < self.stay || spare < 1.0 && !is_worth_a_try {
            return false;
        }
        self.step = self.step.saturating_sub(spare.max(1.0) as u8);
        self.changed_at = now;
        self.has_eased = true;
        self.eased_at_cost = cost;
        true
    }
}
