//! Figures and names, as people read them.

use std::{
    borrow::Cow,
    time::{SystemTime, UNIX_EPOCH},
};

use stallscope_model::{Blame, Culprit, Identity, Level};

/// Escapes whatever could move the cursor or reorder a line. Workloads choose their own names.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| {
        c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars()
        .map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() })
        .collect::<String>()
        .into()
}

pub fn seconds(seconds: f64) -> String {
    match seconds {
        0.0 => "-".into(),
        ..0.000_999_5 => format!("{:.0} µs", seconds * 1e6),
        ..0.9995 => format!("{:.0} ms", seconds * 1e3),
        ..99.95 => format!("{seconds:.1} s"),
        _ => format!("{seconds:.0} s"),
    }
}

pub fn percent(share: f64) -> String {
    if share > 0.0 && share < 0.005 { "<1%".into() } else { format!("{:.0}%", share * 100.0) }
}

/// Such as "512 KiB" or "1.5 GiB".
pub fn bytes(bytes: f64) -> String {
    let power = (bytes.log2() / 10.0).floor().clamp(0.0, 4.0);
    let (number, unit) =
        (bytes / (10.0 * power).exp2(), ["B", "KiB", "MiB", "GiB", "TiB"][power as usize]);
    let decimals = usize::from(number < 9.95 && (number * 10.0).round() % 10.0 != 0.0);
    format!("{number:.decimals$} {unit}")
}

/// Such as "1 thread" or "2 threads".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Completes "it waited behind ...".
pub fn culprit(blame: &Blame) -> String {
    let name = match &blame.culprit {
        Culprit::Itself(_) => "its own threads",
        Culprit::Workload(name) => name,
        Culprit::Kernel => "kernel threads",
        Culprit::Idle => "a CPU waking from idle",
        Culprit::Other => "others",
    };
    match &blame.resource {
        Some(resource) => format!("{name} on {resource}"),
        None => name.into(),
    }
}

/// What to call a cgroup that holds a workload. `None` if it is the workload's own.
pub fn place<'a>(cgroup: &'a str, workload: &Identity) -> Option<&'a str> {
    let is_pod = workload.at(Level::Pod).cgroup() == Some(cgroup);
    (workload.cgroup() != Some(cgroup)).then_some(if is_pod { "its pod" } else { cgroup })
}

/// A sentence for a workload whose threads aren't its program's.
pub fn sandbox_note(workload: &Identity) -> Option<String> {
    workload.is_sandbox().then(|| {
        format!("The threads of {workload} are its sandbox's, such as Kata's or gVisor's, so its own locks and peers can't be seen.")
    })
}

/// Such as "a", "a and b", or "a, b, c and 9 more".
pub fn list(names: &[impl AsRef<str>], most: usize) -> String {
    let mut names: Vec<_> = names.iter().map(|name| name.as_ref().to_owned()).collect();
    if names.len() > most + 1 {
        let more = names.drain(most..).len();
        names.push(format!("{more} more"));
    }
    match names.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => names.concat(),
    }
}

/// In RFC 3339, which has no later year than 9999.
pub fn timestamp(time: SystemTime) -> Option<String> {
    let is_printable = time.duration_since(UNIX_EPOCH).ok()?.as_secs() < 253_402_300_800;
    is_printable.then(|| humantime::format_rfc3339_seconds(time).to_string())
}

/// Breaks a paragraph into indented lines that fit a usual terminal.
pub fn wrap(indent: usize, paragraph: &str) -> String {
    wrap_at(100, indent, paragraph)
}

pub fn wrap_at(width: usize, indent: usize, paragraph: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in printable(paragraph).split(' ') {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < width => {
                *line += &format!(" {word}")
            }
            _ => lines.push(format!("{:indent$}{word}", "")),
        }
    }
    lines.join("\n") + "\n"
}

/// Lines up cells. `alignment` has `l` or `r` for each column.
pub fn table(indent: usize, alignment: &str, rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell| printable(cell).chars().count())
            .max()
    };
    let columns: Vec<_> = alignment
        .chars()
        .enumerate()
        .map(|(column, side)| (side, width(column).unwrap_or(0)))
        .collect();
    let line = |row: &Vec<String>| {
        let cells =
            row.iter().map(|cell| printable(cell)).zip(&columns).map(|(cell, &(side, width))| {
                // `format!` panics at a width past 65,535.
                let padding = " ".repeat(width - cell.chars().count());
                if side == 'r' { padding + &cell } else { cell.into_owned() + &padding }
            });
        format!("{:indent$}{}", "", cells.collect::<Vec<_>>().join("  ")).trim_end().to_owned()
            + "\n"
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_steer_the_terminal() {
        let rows = [vec!["a\x1b[2J\u{202e}".into(), "1".into()], vec!["é".into(), "22".into()]];
        assert_eq!(table(1, "lr", &rows), " a\\u{1b}[2J\\u{202e}   1\n é                   22\n");
    }

    #[test]
    fn sizes_have_a_decimal_only_where_it_says_something() {
        assert_eq!(
            [0.0, 81920.0, 4194304.0, 1.6e9].map(bytes),
            ["0 B", "80 KiB", "4 MiB", "1.5 GiB"]
        );
    }

    #[test]
    fn times_round_into_the_next_unit() {
        assert_eq!(
            [0.000_012, 0.000_999_9, 0.9999, 250.4].map(seconds),
            ["12 µs", "1 ms", "1.0 s", "250 s"]
        );
    }
}
