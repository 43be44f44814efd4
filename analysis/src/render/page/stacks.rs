//! Stacks for the page, bounded in number and in the length of their names.

use indexmap::IndexSet;
use serde::Serialize;
use stallscope_model::{ByState, Class, Frame, Frames, Period, Stack};

use crate::{
    ranking::Ranked,
    render::{States, flame::INCOMPLETE},
};

const MAX_STACKS: usize = 300;
const MAX_FUNCTIONS: usize = 2000;
const MAX_NAME_BYTES: usize = 200;
/// For a stack that is shown as a list.
const MAX_LISTED: usize = 48;

/// A name, and whether it is the kernel's.
#[derive(PartialEq, Eq, Hash, Serialize)]
pub struct Function(String, bool);

#[derive(Serialize)]
pub struct Flame {
    /// Whose stacks these are.
    states: String,
    functions: Vec<Function>,
    stacks: Vec<FlameStack>,
}

#[derive(Serialize)]
struct FlameStack {
    state: &'static str,
    seconds: f32,
    /// Places in `functions`, outermost first.
    frames: Vec<usize>,
}

impl From<&Frame> for Function {
    fn from(frame: &Frame) -> Self {
        let name = &frame.function[..frame.function.floor_char_boundary(MAX_NAME_BYTES)];
        let cut = if name.len() < frame.function.len() { "…" } else { "" };
        Self(format!("{name}{cut}"), frame.is_kernel)
    }
}

/// Innermost first.
fn all_functions(stack: &Frames) -> impl DoubleEndedIterator<Item = Function> {
    let gap = stack.is_incomplete.then(|| Function(INCOMPLETE.into(), false));
    stack.frames.iter().map(Function::from).chain(gap)
}

/// The innermost of a stack that has its names.
pub fn functions(stack: Option<&Stack>) -> Vec<Function> {
    let mut all = stack.and_then(Stack::frames).into_iter().flat_map(all_functions);
    let mut listed: Vec<_> = all.by_ref().take(MAX_LISTED).collect();
    listed.extend(all.next().map(|_| Function("…".into(), false)));
    listed
}

impl Flame {
    /// With no `states`, it shows the stalls of a workload that has some to speak of, or else its waits.
    pub fn new(period: &Period, workload: &Ranked, states: Option<&States>) -> Self {
        let mut profile = period.profile();
        profile.retain(|waits| waits.workload == *workload.name);
        let has_waits = profile.iter().any(|waits| waits.state.class() == Class::Waiting);
        let usual = if workload.stalled || !has_waits { Class::Stalled } else { Class::Waiting };
        profile.retain(|waits| match states {
            Some(_) => States::contains(states, waits.state),
            None => waits.state.class() == usual,
        });
        let mut functions = IndexSet::new();
        let mut stacks = Vec::new();
        let mut rest = ByState::default();
        for waits in profile {
            if stacks.len() >= MAX_STACKS || functions.len() >= MAX_FUNCTIONS {
                rest[waits.state] += waits.seconds;
                continue;
            }
            let frames = all_functions(waits.frames()).rev().map(|f| functions.insert_full(f).0);
            let state = waits.state.name();
            let seconds = waits.seconds as f32;
            stacks.push(FlameStack { state, seconds, frames: frames.collect() });
        }
        for (state, seconds) in rest.iter() {
            let frames = vec![functions.insert_full(Function("[other stacks]".into(), false)).0];
            stacks.push(FlameStack { state: state.name(), seconds: seconds as f32, frames });
        }
        Self {
            states: states.map_or(usual.name(), |states| &states.text).into(),
            functions: functions.into_iter().collect(),
            stacks,
        }
    }
}
