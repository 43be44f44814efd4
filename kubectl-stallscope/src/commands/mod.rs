pub mod complete;
pub mod doctor;
pub mod explain;
pub mod open;
pub mod overview;
