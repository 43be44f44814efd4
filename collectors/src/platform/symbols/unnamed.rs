//! Instructions whose names a helper has been asked for.

use stallscope_model::{Place, Site};

use super::{
    pending::Ticket,
    wire::{Located, UNKNOWN},
};

/// Places that await an answer. Those that get none are named `[unknown]` when this is dropped.
pub struct Unnamed {
    pub addresses: Box<[u64]>,
    pub places: Vec<Place>,
    pub is_kernel: bool,
    pub ticket: Ticket,
}

impl Unnamed {
    pub fn answer(&self, answers: &[Located]) {
        for (place, (function, offset)) in self.places.iter().zip(answers) {
            self.name(place, function, *offset);
        }
    }

    fn name(&self, place: &Place, function: &str, offset: Option<u64>) {
        let is_kernel = self.is_kernel;
        place.get_or_init(|| Site { function: self.ticket.intern(function), offset, is_kernel });
    }
}

impl Drop for Unnamed {
    fn drop(&mut self) {
        self.places.iter().for_each(|place| self.name(place, UNKNOWN, None));
    }
}
