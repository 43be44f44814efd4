//! Shell completions and man pages, made from the command line's definition.

use std::{fs, path::Path, process::ExitCode};

use anyhow::Context;
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

use crate::terminal;

/// The sections that only `stallscope(1)` has, in roff.
const MORE: &str = include_str!("manual.roff");

/// The generators for most shells would offer hidden commands too.
fn public(all: Command) -> Command {
    Command::new("stallscope")
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .subcommand_required(true)
        .args(all.get_arguments())
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()))
}

pub fn completions(all: Command, shell: Shell) -> anyhow::Result<ExitCode> {
    // The generators panic if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut public(all), "stallscope", &mut script);
    terminal::print(String::from_utf8(script)?)?;
    Ok(ExitCode::SUCCESS)
}

/// Writes a page for each command.
pub fn man_pages(all: Command, folder: &Path) -> anyhow::Result<ExitCode> {
    let mut root = public(all).disable_help_subcommand(true);
    root.build();
    write_pages(&root, MORE, folder)?;
    Ok(ExitCode::SUCCESS)
}

fn write_pages(command: &Command, more: &str, folder: &Path) -> anyhow::Result<()> {
    let man = Man::new(command.clone()).source(concat!("stallscope ", env!("CARGO_PKG_VERSION")));
    let path = folder.join(man.get_filename());
    let mut page = Vec::new();
    man.render(&mut page)?;
    page.extend(more.as_bytes());
    fs::write(&path, page).with_context(|| format!("can't write {}", path.display()))?;
    let pointer = ".SH \"SEE ALSO\"\n.BR stallscope (1)\n";
    command.get_subcommands().try_for_each(|command| write_pages(command, pointer, folder))
}
