//! The README, the changelog and `docs/` lead nowhere that doesn't exist.

mod examples;
mod links;
mod pages;

#[test]
fn the_agent_takes_the_commands_and_flags_of_every_example() {
    examples::check(env!("CARGO_BIN_EXE_stallscope"), &[&["stallscope"], &["scripts/run"]]);
}
