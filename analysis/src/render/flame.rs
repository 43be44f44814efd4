//! Folded stacks, and the flame graph made from them.

use std::{io, time::Duration};

use inferno::flamegraph::{
    self, Options, Palette,
    color::{BasicPalette, PaletteMap, parse_hex_color},
};
use stallscope_model::{ThreadState, Waits};

use super::palette;
use crate::text;

/// Stands where a stack's callers may be missing.
pub const INCOMPLETE: &str = "[incomplete]";

/// A name that can't end its frame or its line, or pass for the line's count.
fn frame(name: &str) -> String {
    let name = text::printable(name).replace(';', ":");
    match name.rsplit_once(' ') {
        Some((start, end)) if end.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') => {
            format!("{start}_{end}")
        }
        _ => name,
    }
}

/// `workload;state;outermost;...;innermost microseconds`, with `_[k]` after kernel functions.
pub fn folded(profile: &[Waits]) -> String {
    let line = |waits: &Waits| {
        let mut frames = vec![frame(&waits.workload), waits.state.name().into()];
        frames.extend(waits.frames().is_incomplete.then(|| INCOMPLETE.into()));
        frames.extend(
            waits
                .frames()
                .frames
                .iter()
                .rev()
                .map(|f| frame(&f.function) + if f.is_kernel { "_[k]" } else { "" }),
        );
        format!("{} {:.0}\n", frames.join(";"), waits.seconds * 1e6)
    };
    let mut lines: Vec<_> =
        profile.iter().filter(|waits| waits.seconds >= 1e-6).map(line).collect();
    lines.sort();
    lines.concat()
}

pub fn svg(profile: &[Waits], length: Duration) -> io::Result<Vec<u8>> {
    let folded = folded(profile);
    let mut colours = PaletteMap::default();
    for state in ThreadState::ALL {
        parse_hex_color(palette::colour(state)).map(|colour| colours.insert(state.name(), colour));
    }
    let mut options = Options::default();
    options.palette_map = Some(&mut colours);
    let has_running = profile.iter().any(|waits| waits.state == ThreadState::Running);
    let time = if has_running { "Wall" } else { "Off-CPU" };
    options.title = format!("{time} time over {}", text::seconds(length.as_secs_f64()));
    options.count_name = "µs".into();
    options.colors = Palette::Basic(BasicPalette::Io);
    options.deterministic = true;
    let mut svg = Vec::new();
    match flamegraph::from_lines(&mut options, folded.lines(), &mut svg) {
        // With no stacks, inferno draws a picture that says so, and then fails.
        Err(error) if !folded.is_empty() => Err(error),
        _ => Ok(svg),
    }
}

#[cfg(test)]
mod tests {
    use stallscope_model::{Frame, Frames, Stack};

    use super::*;

    #[test]
    fn a_workload_s_names_stay_text() {
        let frames = vec![Frame { function: "f;g\nh 12".into(), is_kernel: false }];
        let stack = Stack::default();
        stack.name(Frames { frames, is_incomplete: true });
        let profile = [Waits {
            workload: "/<script>".into(),
            state: ThreadState::Io,
            stack: Some(stack.into()),
            doer: Default::default(),
            seconds: 0.5,
            wakers: Vec::new(),
        }];
        assert_eq!(folded(&profile), "/<script>;io;[incomplete];f:g\\nh_12 500000\n");
        let svg = String::from_utf8(svg(&profile, Duration::from_secs(1)).unwrap()).unwrap();
        assert!(svg.contains("/&lt;script&gt;") && !svg.contains("/<script>"));
        assert!(svg.contains("rgb(217,179,16)"), "io lacks its colour");
    }

    #[test]
    fn an_empty_profile_is_still_a_picture() {
        assert!(String::from_utf8(svg(&[], Duration::ZERO).unwrap()).unwrap().contains("</svg>"));
    }
}
