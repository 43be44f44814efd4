//! Tells the programs which stacks are worth taking, and how to take them cheaply.

use std::sync::{Arc, Mutex};

use aya::maps::{Array, HashMap, MapData};
use rustc_hash::FxHashSet;
use stallscope_ebpf::{
    offcpu::WorkloadId,
    unwinding::{Program, Recipe, pace},
};

use crate::platform::{
    Services, State,
    bpf::{Loading, Plain},
    clock, lock,
    symbols::{Learner, Process},
    watched::Watched,
};

/// Copies of stacks a second, for the daemon and for a command. Each takes the helper some 0.2 ms.
const COPIES: [u64; 2] = [100, 1000];
/// The daemon keeps one tick in this many, or in twice the number of CPUs if that is more.
const TICK_STRIDE: u64 = 8;

struct Lessons {
    recipes: Mutex<HashMap<MapData, u64, Plain<Recipe>>>,
    programs: Mutex<HashMap<MapData, u64, Plain<Program>>>,
}

// What isn't learned only costs another copy.
impl Learner for Lessons {
    fn learn_program(&self, process: Process, program: Program) {
        let _ = lock(&self.programs).insert(process.key(), Plain(program), 0);
    }

    fn learn_recipe(&self, key: u64, recipe: Recipe) {
        let mut recipes = lock(&self.recipes);
        let way = |number| key.wrapping_add(number);
        let is_usable =
            |key: &u64| recipes.get(key, 0).ok().is_none_or(|old| old.0.digest == recipe.digest);
        let place = (0..Recipe::WAYS).map(way).find(is_usable);
        let place = place.unwrap_or_else(|| way(fastrand::u64(..Recipe::WAYS)));
        let _ = recipes.insert(place, Plain(recipe), 0);
    }
}

pub struct Attention {
    pub learner: Arc<dyn Learner>,
    pace: Array<MapData, u64>,
    is_short_look: bool,
    cpus: u64,
    step: u8,
    wanted: Arc<Watched>,
    map: HashMap<MapData, Plain<WorkloadId>, u8>,
    pub watched: FxHashSet<WorkloadId>,
}

impl Attention {
    pub fn open(
        loading: &mut Loading,
        services: &Services,
        is_short_look: bool,
    ) -> Result<Self, State> {
        let recipes = Mutex::new(loading.map("RECIPES")?);
        let mut attention = Self {
            learner: Arc::new(Lessons { recipes, programs: Mutex::new(loading.map("PROGRAMS")?) }),
            pace: loading.map("PACE")?,
            is_short_look,
            cpus: aya::util::online_cpus().map_or(1, |cpus| cpus.len() as u64),
            step: 0,
            wanted: Arc::clone(&services.watched),
            map: loading.map("WATCHED")?,
            watched: FxHashSet::default(),
        };
        attention.publish();
        Ok(attention)
    }

    /// Where nothing could unwind a copy.
    pub fn forbid_copies(&mut self) {
        let _ = self.pace.set(pace::COPIED_UNTIL, u64::MAX, 0);
    }

    /// Each step halves the copies and the samples of running threads.
    pub fn thin(&mut self, step: u8) {
        if std::mem::replace(&mut self.step, step) != step {
            self.publish();
        }
    }

    fn publish(&mut self) {
        let gap = 1_000_000_000 / COPIES[usize::from(self.is_short_look)];
        let stride = match self.is_short_look {
            // Half of its copies are for waits.
            true => self.cpus.div_ceil(COPIES[1] / 2 / 19),
            false => TICK_STRIDE.max(2 * self.cpus),
        };
        for (index, value) in [(pace::COPY_GAP, gap), (pace::TICK_STRIDE, stride)] {
            let _ = self.pace.set(index, value << self.step, 0);
        }
    }

    pub fn update_watched(&mut self) {
        let wanted = self.wanted.at(clock::now());
        for id in self.watched.extract_if(|id| !wanted.contains(id)) {
            let _ = self.map.remove(&Plain(id));
        }
        for id in wanted {
            if !self.watched.contains(&id) && self.map.insert(Plain(id), 0, 0).is_ok() {
                self.watched.insert(id);
            }
        }
    }
}
