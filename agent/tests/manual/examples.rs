//! The commands in the manual's examples, against the program's own `--help`.

use std::{path::Path, process::Command};

use pulldown_cmark::{Event, Tag, TagEnd};

use crate::pages;

/// Each line of a code block, and each piece of code in the text.
fn code(page: &Path) -> Vec<String> {
    let mut lines = Vec::new();
    let mut block: Option<String> = None;
    for event in pages::events(page) {
        match (event, &mut block) {
            (Event::Code(code), _) => lines.push(code.into_string()),
            (Event::Start(Tag::CodeBlock(_)), _) => block = Some(String::new()),
            (Event::Text(text), Some(block)) => block.push_str(&text),
            (Event::End(TagEnd::CodeBlock), Some(text)) => {
                lines.extend(text.replace("\\\n", " ").lines().map(str::to_owned));
                block = None;
            }
            _ => {}
        }
    }
    lines
}

/// The arguments of each command in `line` that starts with one of `names`.
fn calls<'a>(line: &'a [String], names: &[&[&str]]) -> Vec<&'a [String]> {
    let is_separator = |word: &String| {
        ["$", "sudo", "--", "&&", "|"].contains(&word.as_str()) || word.starts_with('>')
    };
    let arguments = |command: &'a [String]| {
        let name = names.iter().find(|name| command.iter().take(name.len()).eq(name.iter()))?;
        Some(&command[name.len()..])
    };
    line.split(is_separator).filter_map(arguments).collect()
}

/// The help of the deepest subcommand in `arguments`, or the complaint about one that doesn't exist.
fn help(program: &str, arguments: &[String]) -> Result<String, String> {
    let mut depth = 0;
    loop {
        let output =
            Command::new(program).args(&arguments[..depth]).arg("--help").output().unwrap();
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).into_owned());
        }
        let help = String::from_utf8(output.stdout).unwrap();
        let has_word = arguments.get(depth).is_some_and(|word| !word.starts_with('-'));
        if !has_word || !help.contains("\nCommands:") {
            return Ok(help);
        }
        depth += 1;
    }
}

fn mistake(program: &str, arguments: &[String]) -> Option<String> {
    let help = match help(program, arguments) {
        Ok(help) => help,
        Err(complaint) => return Some(complaint),
    };
    let options = help.lines().map(str::trim_start).filter(|line| line.starts_with('-'));
    let known: Vec<_> = options.flat_map(|line| line.split([' ', ',', '[']).take(3)).collect();
    let flags = arguments.iter().filter(|word| word.starts_with('-') && word.len() > 1);
    let mut flags = flags.filter_map(|flag| flag.split('=').next());
    flags.find(|flag| !known.contains(flag)).map(|flag| format!("there is no {flag}"))
}

/// Checks every example that calls `program` by one of `names`.
pub fn check(program: &str, names: &[&[&str]]) {
    for wrong in [&["explain", "--no-such-flag"][..], &["no-such-command"]] {
        let wrong: Vec<_> = wrong.iter().map(|&word| word.to_owned()).collect();
        assert!(mistake(program, &wrong).is_some(), "{wrong:?} passes");
    }
    let mut checked = 0;
    let mut mistakes = Vec::new();
    for page in pages::all() {
        for line in code(&page).iter().filter_map(|line| shlex::split(line)) {
            for arguments in calls(&line, names) {
                checked += 1;
                let place = format!("{}: {}", page.display(), line.join(" "));
                mistakes.extend(mistake(program, arguments).map(|why| format!("{place}: {why}")));
            }
        }
    }
    assert!(checked > 0, "no example calls {names:?}");
    assert!(mistakes.is_empty(), "{mistakes:#?}");
}
