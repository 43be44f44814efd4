//! The plugin's examples in the manual, checked as the agent's are.

#[path = "../../agent/tests/manual/examples.rs"]
mod examples;
#[path = "../../agent/tests/manual/pages.rs"]
mod pages;

#[test]
fn the_plugin_takes_the_commands_and_flags_of_every_example() {
    examples::check(env!("CARGO_BIN_EXE_kubectl-stallscope"), &[&["kubectl", "stallscope"]]);
}
