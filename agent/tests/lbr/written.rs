//! Synthetic recordings, beside what `perf script` makes of them.

use std::{
    fs,
    io::Write,
    process::{Child, Stdio},
};

use crate::{support::*, synthetic::*};

/// Two events of different layouts, with every flag, on two CPUs whose records overlap in time.
fn varied() -> Recording {
    let mut recording =
        Recording::new(&[(BRANCH_STACK | PERIOD, ANY), (BRANCH_STACK | CALLCHAIN, ANY | HW_INDEX)]);
    let mut random = Random(1);
    for round in 0..5 {
        for (cpu, step) in (0..2).flat_map(|cpu| (0..20).map(move |step| (cpu, step))) {
            let entry = |_| {
                let [from, to] = [(); 2].map(|()| random.below(1 << 40) << random.below(25));
                // Above the flags that are printed: speculation, a kind that perf 6.1 knows, privilege.
                [from, to, random.below(1 << 26) | random.below(3) << 26 | random.below(4) << 30]
            };
            let entries: Vec<_> = (0..step * 32 / 19).map(entry).collect();
            // The second CPU's ring is read later, so it has records of the next round's time.
            let time = 1000 + round * 200 + step * 10 + cpu * 55;
            recording.sample(step as usize % 2, time, 7, &entries);
        }
        recording.end_round();
    }
    recording
}

#[test]
fn every_entry_is_printed_as_perf_prints_it_and_in_its_order() {
    let folder = Folder::with(&varied().file());
    let lines = folder.brstack();
    assert_eq!(lines.lines().count(), 200);
    folder.brstack_by_perf().inspect(|by_perf| assert_eq!(&lines, by_perf));
}

#[test]
fn a_recording_for_a_pipe_reads_the_same_from_a_file_and_from_stdin() {
    let (recording, folder) = (varied(), Folder::with(&varied().pipe()));
    let expected = Folder::with(&recording.file()).brstack();
    assert_eq!(folder.brstack(), expected);
    let mut child = piped(&folder, &["--format", "brstack", "-o", "lines"]);
    child.stdin.take().unwrap().write_all(&recording.pipe()).unwrap();
    assert!(child.wait().unwrap().success());
    assert_eq!(fs::read_to_string(folder.path("lines")).unwrap(), expected);
    // For a pipe, perf adds each sample's address whatever it is asked for.
    let entries = |text: &str| -> Vec<String> {
        text.split_whitespace().filter(|word| word.starts_with("0x")).map(Into::into).collect()
    };
    folder.brstack_by_perf().inspect(|by_perf| assert_eq!(entries(&expected), entries(by_perf)));
}

fn piped(folder: &Folder, args: &[&str]) -> Child {
    folder.report(&["-"]).args(args).stdin(Stdio::piped()).spawn().unwrap()
}

#[test]
fn addresses_follow_the_mappings_of_their_time_as_in_perf() {
    let mut recording = Recording::new(&[(BRANCH_STACK, ANY)]);
    let mut random = Random(2);
    let mut burst = |recording: &mut Recording, time, pid| {
        let entry = |_| {
            let [from, to] = [(); 2].map(|()| 0x10_0000 + 0x800 * random.below(9));
            [from, to, (1 + random.below(2)) | random.below(50) << 4]
        };
        recording.sample(0, time, pid, &(0..32).map(entry).collect::<Vec<_>>());
    };
    // This comes first in the file, and after the mapping in time.
    burst(&mut recording, 20, 7);
    recording.exec(5, 7);
    recording.map(10, 7, [0x10_0000, 0x4000, 0x2000], "/absent/first");
    recording.fork(30, 8, 7);
    // It covers the middle of the first, and only in the parent.
    recording.map(40, 7, [0x10_1000, 0x1000, 0], "/absent/second");
    burst(&mut recording, 50, 7);
    burst(&mut recording, 60, 8);
    Folder::with(&recording.file()).assert_edges_are_perfs();
}

#[test]
fn samples_of_an_event_without_branches_are_left_out() {
    let mut recording = Recording::new(&[(PERIOD, 0), (BRANCH_STACK, ANY)]);
    recording.sample(0, 1, 7, &[]);
    recording.sample(1, 2, 7, &[[0x10, 0x20, 1], [0x10, 0x20, 2], [0x10, 0x20, 2], [0, 0, 2]]);
    let expected = "1 sample with 3 branches, 1 mispredicted (33.3%).

Hottest branches
  branches  mispredicted   rate  cycles  from  to
         3             1  33.3%       -  0x10  0x20

Most mispredicted
  branches  mispredicted   rate  cycles  from  to
         3             1  33.3%       -  0x10  0x20
";
    assert_eq!(Folder::with(&recording.file()).run(&[DATA], 0), (expected.into(), String::new()));
}

/// Every branch, process and file in it is new, and no round ever ends.
#[test]
fn memory_does_not_grow_with_the_recording() {
    let folder = Folder::with(&[]);
    let mut child = piped(&folder, &["--json", "-o", "report"]);
    let (mut input, mut recording) =
        (child.stdin.take().unwrap(), Recording::new(&[(BRANCH_STACK, ANY)]));
    input.write_all(&recording.pipe()).unwrap();
    let mut peak_after = |samples: std::ops::Range<u64>| -> u64 {
        for time in samples {
            let (pid, start) = (time as u32, time << 16);
            recording.fork(time, pid, 0);
            recording.map(time, pid, [start, 0x1000, 0], &format!("/absent/{time:0100}"));
            let entries: Vec<_> = (start..start + 8).map(|from| [from, from, 1]).collect();
            recording.sample(0, time, pid, &entries);
            if time % 1000 == 0 {
                input.write_all(&std::mem::take(&mut recording.records)).unwrap();
            }
        }
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        peak.trim_end_matches("kB").trim().parse().unwrap()
    };
    // About 100 MB, then twice as much again.
    let (early, late) = (peak_after(1..200_001), peak_after(200_001..600_001));
    drop(input);
    assert!(child.wait().unwrap().success());
    assert!(late < early + early / 4, "{early} KiB grew to {late} KiB");
    assert_mentions(&fs::read_to_string(folder.path("report")).unwrap(), "\"branches\": 4800000,");
}
