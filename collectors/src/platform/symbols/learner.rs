//! Passes on what the helper found out, which spares the next stacks their unwinding.

use std::sync::Arc;

use bytemuck::Zeroable;
use stallscope_ebpf::unwinding::{Program, Recipe};

use super::{Process, wire::Lesson};

/// Whoever takes stacks.
pub trait Learner: Send + Sync {
    fn learn_program(&self, process: Process, program: Program);

    fn learn_recipe(&self, key: u64, recipe: Recipe);
}

/// What goes with a stack that is to be unwound.
pub struct Unwinding {
    pub copy: Box<[u8]>,
    pub key: u64,
    pub learner: Arc<dyn Learner>,
    pub _counted: Option<Arc<()>>,
}

impl Unwinding {
    /// The helper has parsed untrusted files, so nothing that it says is taken to fit.
    pub fn teach(&self, lesson: &Lesson) -> Option<()> {
        let count = lesson.places.len();
        let Lesson { digest, walk, .. } = *lesson;
        let mut recipe = Recipe { digest, walk, count: count as u32, ..Recipe::zeroed() };
        let (_, places) = recipe.places.split_last_mut()?;
        places.get_mut(..count)?.copy_from_slice(&lesson.places);
        self.learner.learn_recipe(self.key, recipe);
        Some(())
    }
}
