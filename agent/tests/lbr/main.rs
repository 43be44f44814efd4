//! `stallscope lbr report`, over real and synthetic recordings. None of it needs privileges.

mod flaws;
mod names;
mod public;
mod support;
mod synthetic;
mod written;
