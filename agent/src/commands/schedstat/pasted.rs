//! Finds copies of `/proc/schedstat` in text that went through terminals, mail and bug trackers.

use anyhow::{anyhow, bail};
use stallscope_collectors::schedstat::{ParseError, Snapshot};

/// Reads UTF-8, or the UTF-16 that PowerShell writes. A prompt may be in any other encoding.
pub fn decode(bytes: &[u8]) -> String {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.as_chunks().0.iter().map(|&pair| unit(pair)).collect();
        String::from_utf16_lossy(&units)
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into(),
    }
}

/// Web pages and chats put them in. One that was saved in another encoding is read as U+FFFD.
fn without_no_break_spaces(text: &str) -> String {
    text.replace("&nbsp;", " ").replace(['\u{a0}', '\u{202f}', '\u{fffd}'], " ")
}

/// The JSON object in `text`, on its own line numbers but without a prompt or fence around it.
pub fn json(text: &str) -> Option<String> {
    let text = &without_no_break_spaces(text);
    // A prompt, or a tracker's `{code}`, can start with a brace too.
    let opens = |&(at, _): &(usize, &str)| {
        let starts_line =
            matches!(text[..at].trim_end_matches(' ').chars().last(), None | Some('\n'));
        starts_line && matches!(text[at + 1..].trim_start().chars().next(), None | Some('"'))
    };
    let (above, rest) = text.split_at(text.match_indices('{').find(opens)?.0);
    let mut values = serde_json::Deserializer::from_str(rest).into_iter::<serde::de::IgnoredAny>();
    let end = if matches!(values.next(), Some(Ok(_))) { values.byte_offset() } else { rest.len() };
    Some("\n".repeat(above.matches('\n').count()) + &rest[..end])
}

/// The one or two copies in `text`. What stands above and below each is ignored.
pub fn snapshots(text: &str) -> anyhow::Result<Vec<Snapshot>> {
    let text = tidy(text);
    let mut starts = Vec::new();
    let mut offset = 0;
    for (index, line) in text.split_inclusive('\n').enumerate() {
        if line.strip_prefix("version ").is_some_and(|rest| rest.trim().parse::<u32>().is_ok()) {
            starts.push((index, offset));
        } else if starts.is_empty() && is_data(line) {
            bail!(
                "line {}: the `version N` line above it is missing\n  Copy the file from its first line.",
                index + 1
            );
        }
        if starts.len() > 2 {
            bail!("line {}: a third copy starts here\n  Keep the two that matter.", index + 1);
        }
        offset += line.len();
    }
    if starts.is_empty() {
        bail!(
            "there is no `version N` line\n  Give a recording, or copies of /proc/schedstat. /proc/PID/schedstat is another file."
        );
    }
    let ends = starts.iter().skip(1).map(|&(_, offset)| offset).chain([text.len()]);
    let copies = starts.iter().zip(ends).map(|(&(lines_above, start), end)| {
        snapshot(&text[start..end]).map_err(|ParseError { line, cause }| {
            anyhow!(
                "line {}: {cause}\n  The copy is cut or garbled. Copy the whole file again, without wrapping its lines.",
                line + lines_above
            )
        })
    });
    copies.collect()
}

/// The same lines, with single spaces between their words and without mail's quoting or Markdown's backticks.
fn tidy(text: &str) -> String {
    let text = without_no_break_spaces(text);
    let text = if text.contains('\n') { text } else { text.replace('\r', "\n") };
    let is_blank =
        |c: char| c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}' | '\x1a' | '`');
    let mut tidy = String::with_capacity(text.len());
    for line in text.lines() {
        let line = line.trim_start_matches(|c| is_blank(c) || c == '>');
        for word in line.split(is_blank).filter(|word| !word.is_empty()) {
            tidy.extend([word, " "]);
        }
        tidy.push('\n');
    }
    tidy
}

/// Whether a line starts as those of CPUs and domains do. A host called `cpu1` has a prompt that
/// doesn't, and a sentence about cpu1 has words. A domain's name is one word.
fn is_data(line: &str) -> bool {
    let head = line.split(' ').next().unwrap_or_default();
    let number = head.strip_prefix("cpu").or_else(|| head.strip_prefix("domain"));
    let is_word =
        |word: &&str| word.contains(|c: char| c.is_alphabetic() && !c.is_ascii_hexdigit());
    number.is_some_and(|number| number.parse::<u32>().is_ok())
        && line.split(' ').skip(1).filter(is_word).count() < 2
}

fn snapshot(text: &str) -> Result<Snapshot, ParseError> {
    let mut offset = 0;
    let mut end = text.len();
    for line in text.split_inclusive('\n') {
        offset += line.len();
        if is_data(line) {
            end = offset;
        }
    }
    let snapshot = Snapshot::parse(&text[..end])?;
    match missing(&snapshot) {
        Some(cause) => Err(ParseError { line: text[..end].lines().count(), cause }),
        None => Ok(snapshot),
    }
}

/// Notices whole lines that are lost: CPUs that balance together list the same widest domain.
fn missing(snapshot: &Snapshot) -> Option<String> {
    let mut checked = std::collections::BTreeSet::new();
    for cpu in &snapshot.cpus {
        let Some(widest) = cpu.domains.last().filter(|widest| checked.insert(&widest.mask)) else {
            continue;
        };
        let span = widest.span();
        for id in span.iter() {
            let lost = match snapshot.cpu(id).map(|peer| peer.domains.last()) {
                None => format!("cpu{id}"),
                Some(Some(last)) if last.mask == widest.mask || span.is_within(&last.span()) => {
                    continue;
                }
                Some(_) => format!("the widest domain of cpu{id}"),
            };
            return Some(format!(
                "the copy ends without {lost}, which cpu{} balances with",
                cpu.id
            ));
        }
    }
    None
}
