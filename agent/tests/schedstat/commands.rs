//! `record`, `report` and `diff`.

use std::fs::{self, File};

use serde_json::{Value, json};

use crate::support::*;

/// A machine with the copies `a` and `b`, one period apart.
fn pasted(version: u32) -> Machine {
    let machine = Machine::new(&four_cpus(version, 1));
    machine.write("a", four_cpus(version, 1));
    machine.write("b", four_cpus(version, 2));
    machine
}

/// Records while the machine goes on by some periods, and returns stderr.
fn record(machine: &Machine, version: u32, periods: u64, args: &[&str]) -> String {
    machine.write(SCHEDSTAT, four_cpus(version, 1));
    machine.write("next", four_cpus(version, 1 + periods));
    machine.run(&[&["record"], args, &["--", "cp", "next", SCHEDSTAT]].concat(), 0).1
}

fn squeeze(text: &str) -> String {
    text.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

#[test]
fn two_copies_give_the_derived_figures_and_no_seconds() {
    for version in [15, 16, 17] {
        let machine = pasted(version);
        let report = machine.json(&["report", "a", "b"]);
        for (pointer, expected) in [
            ("/jiffies", json!(1000)),
            ("/seconds", Value::Null),
            ("/notes", json!([])),
            ("/summary/running_seconds", json!(8.0)),
            ("/summary/waiting_percent", json!(25.0)),
            ("/summary/idle_switch_percent", json!(25.0)),
            ("/summary/local_wakeup_percent", json!(75.0)),
            ("/summary/domains/1/domain", json!(if version == 17 { "MC" } else { "SPAN4" })),
            ("/summary/domains/1/busy/successes", json!(16)),
            ("/summary/domains/1/busy/pulled_per_success", json!(2.0)),
            ("/summary/domains/1/busy/jiffies_between_attempts", json!(10.0)),
            ("/summary/domains/1/busy/seconds_between_attempts", Value::Null),
            ("/cpus/3/domains/0/span", json!("2-3")),
            ("/cpus/3/domains/0/idle/lb_count", json!(1000)),
        ] {
            assert_eq!(report.pointer(pointer), Some(&expected), "{version} {pointer}");
        }
    }
}

#[test]
fn the_text_has_the_summary_first_and_raw_has_every_field() {
    let machine = pasted(17);
    let text = squeeze(&machine.run(&["report", "a", "b"], 0).0);
    let (summary, cpus) = text.split_once("CPUs and their domains").unwrap();
    assert_has(summary, "all 8.0 s 2.0 s 25.0% 600 800 25.0% 320 75.0% 4\n");
    assert_has(summary, "all MC busy 400 10.00 376 8 16 32 2.00\n");
    assert_has(cpus, "3 SMT 2-3 7 2 5 20 9\n");
    let raw = squeeze(&machine.run(&["report", "a", "b", "--raw", "--cpus", "3"], 0).0);
    assert_has(&raw, "3 MC newidle lb_imbalance_misfit 14\n");
    // The 45 counters, and four derived figures for each group.
    assert_eq!(raw.matches("\n 3 MC ").count(), 45 + 12);
    assert!(!raw.contains("\n 2 "), "{raw}");
}

#[test]
fn copies_read_the_same_however_they_were_pasted() {
    let machine = pasted(15);
    let expected = machine.json(&["report", "a", "b"]);
    let clean = machine.read("a");
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 = clean.bytes().map(|byte| if byte == b' ' { 0xa0 } else { byte }).collect();
    let texts = [
        clean.replace('\n', " \t\r\n"),
        format!("me@cpu1:~$ cat /proc/schedstat\n{clean}cpu1:~$ "),
        format!("{{code}}\n{}{{code}}", clean.replace('\n', "\n\n")),
        format!("\u{feff}{}", clean.trim_end().replace(' ', "\u{a0}")),
        format!("```{}```", clean.trim_end()),
        format!(
            "cpu0 is the busy one:\n\n```text\n{clean}```\ndomain1 looks odd to me, 4 times.\n"
        ),
        clean.replace(' ', "&nbsp;"),
        clean
            .lines()
            .map(|line| {
                format!("{line}\n{}", if line.len() > 25 { "eas 0 1 2 3 0 0\n" } else { "" })
            })
            .collect(),
        format!("> {}", clean.replace('\n', "\n>   ")),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16, latin1]) {
        machine.write("a", &bytes);
        assert_eq!(machine.json(&["report", "a", "b"]), expected);
    }
    machine.write("both", format!("{clean}$ sleep 4; cat /proc/schedstat\n{}", machine.read("b")));
    assert_eq!(machine.json(&["report", "both"]), expected);
    machine.write(
        "both",
        format!("```\n{clean}```\ncpu2 then got busy:\n```\n{}```", machine.read("b")),
    );
    assert_eq!(machine.json(&["report", "both"]), expected);
}

#[test]
fn a_copy_cut_anywhere_is_refused_with_its_line() {
    let machine = pasted(16);
    let whole = machine.read("b");
    let line_ends = whole.match_indices('\n').map(|(at, _)| at + 1);
    // After the first CPU's line alone, it is the whole file of a machine with one CPU.
    for (lines, end) in (1..).zip(line_ends).skip(4).take(9) {
        for (length, line) in [(end, lines + 1), (end + 12, lines + 2)] {
            machine.write("b", format!("$ cat\n{}", &whole[..length]));
            assert_has(&machine.run(&["report", "a", "b"], 1).1, &format!("b: line {line}:"));
        }
    }
}

#[test]
fn files_that_are_no_pair_are_refused_with_the_reason() {
    let machine = pasted(16);
    machine.write("other", four_cpus(17, 2));
    machine.write("rebooted", four_cpus(16, 0).replace("timestamp 4", "timestamp 5"));
    machine.write("garbled", four_cpus(16, 2).replace("cpu2 2 0", "cpu2 2 O"));
    machine.write("headless", four_cpus(16, 2).replace("version 16\n", ""));
    machine.write("empty", "");
    machine.write("json", "{\"a\": 1}");
    machine.write("future", "{\"format\": \"stallscope-schedstat\", \"format_version\": 2}");
    machine.write("cut", &include_str!("fixtures/recording-v1.json")[..400]);
    File::create(machine.path("huge")).unwrap().set_len(1 << 30).unwrap();
    for (files, reason) in [
        (&["b", "a"][..], "wrong order"),
        (&["a", "a"], "the same"),
        (&["a"], "two copies"),
        (&["a", "other"], "versions 16 and 17"),
        (&["a", "rebooted"], "same boot"),
        (&["a", "garbled"], "garbled: line 9: cpu2 has \"O\""),
        (&["a", "headless"], "line 2: the `version N` line"),
        (&["a", "empty"], "no `version N` line"),
        (&["a", "absent"], "absent: No such file"),
        (&["json"], "not a recording"),
        (&["future"], "format version 2"),
        (&["cut"], "at line"),
        (&["huge"], "larger than"),
    ] {
        assert_has(&machine.run(&[&["report"], files].concat(), 1).1, reason);
    }
    assert_has(&machine.run(&["report", "a", "b", "--cpus", "2-5"], 2).1, "no CPU 4-5");
    assert_has(&machine.run(&["report", "a", "b", "--cpus", "3-1"], 2).1, "0-3,8");
}

#[test]
fn copies_taken_with_the_sysctl_off_have_no_frozen_figures() {
    let machine = pasted(15);
    machine.write(
        "b",
        four_cpus(15, 1).replace("2000000000 500000000 150", "3000000000 600000000 170"),
    );
    let report = machine.json(&["report", "a", "b"]);
    let summary = &report["summary"];
    assert_eq!(
        json!([summary["pcount"], summary["ttwu_count"], summary["domains"]]),
        json!([80, null, []])
    );
    assert_has(report["notes"][0].as_str().unwrap(), "kernel.sched_schedstats");
}

#[test]
fn a_recording_holds_both_texts_and_the_chosen_cpus() {
    let machine = pasted(15);
    record(&machine, 15, 1, &["--cpus", "1,3"]);
    let saved: Value = serde_json::from_str(&machine.read("schedstat.json")).unwrap();
    assert_eq!(saved["before"]["text"], four_cpus(15, 1));
    assert_eq!(saved["after"]["text"], four_cpus(15, 2));
    let report = machine.json(&["report"]);
    assert_eq!(report["cpu_list"], "1,3");
    assert_eq!(report["summary"]["domains"][0]["domain"], "SMT");
    assert_eq!(report["summary"]["domains"][0]["busy"]["lb_count"], 200);
    machine.run(&["record", "--duration", "50ms"], 0);
    assert!(machine.json(&["report"])["seconds"].as_f64().unwrap() >= 0.05);
}

#[test]
fn a_recording_of_format_version_1_still_opens() {
    let machine = Machine::new("");
    machine.write("old", include_str!("fixtures/recording-v1.json"));
    let report = machine.json(&["report", "old"]);
    assert_eq!(json!([report["seconds"], report["summary"]["running_seconds"]]), json!([4.0, 4.0]));
    let level = &report["summary"]["domains"][0];
    assert_eq!(
        json!([level["domain"], level["busy"]["seconds_between_attempts"]]),
        json!(["MC", 0.04])
    );
    machine.write("pasted", format!("$ cat old\n```json\n{}```\n", machine.read("old")));
    assert_eq!(machine.json(&["report", "pasted"]), report);
}

#[test]
fn record_says_what_it_could_not_measure() {
    let machine = pasted(17);
    machine.write(SYSCTL, "0\n");
    let stderr = record(&machine, 17, 1, &[]);
    assert_has(&stderr, "--enable-sysctl");
    assert_has(&stderr, "load balancing were not measured");
    assert_eq!(machine.json(&["report"])["summary"]["domains"], json!([]));
    fs::remove_file(machine.path(SCHEDSTAT)).unwrap();
    assert_has(&machine.run(&["record"], 1).1, "CONFIG_SCHEDSTATS");
}

#[test]
fn record_puts_the_sysctl_back_and_spares_the_old_file_when_it_fails() {
    let machine = pasted(17);
    machine.write(SYSCTL, "0\n");
    machine.write("schedstat.json", "precious");
    for (command, status) in [(&["./absent"][..], 127), (&["rm", SCHEDSTAT], 1)] {
        machine.run(&[&["record", "--enable-sysctl", "--"], command].concat(), status);
        assert_eq!([machine.read(SYSCTL), machine.read("schedstat.json")], ["0\n", "precious"]);
    }
    machine.write(SCHEDSTAT, four_cpus(17, 1));
    assert_has(
        &machine.run(&["record", "-o", "no/folder", "--", "touch", "ran"], 1).1,
        "can't write",
    );
    assert!(!machine.path("ran").exists());

    let script = format!("cat {SYSCTL}; exit 7");
    assert_eq!(machine.run(&["record", "--enable-sysctl", "--", "sh", "-c", &script], 7).0, "1\n");
    assert_eq!(machine.read(SYSCTL), "0\n");
    assert_eq!(machine.json(&["report"])["cpu_list"], "0-3");
}

#[test]
fn record_appends_to_a_redirected_stdout_and_writes_through_a_link() {
    let machine = pasted(17);
    machine.write("log", "precious\n");
    let log = File::options().append(true).open(machine.path("log")).unwrap();
    let args = ["schedstat", "record", "-o", "/dev/stdout", "--", "true"];
    assert!(machine.stallscope(&args).stdout(log).output().unwrap().status.success());
    assert!(machine.read("log").starts_with("precious\n{"));

    std::os::unix::fs::symlink("target", machine.path("link")).unwrap();
    machine.run(&["record", "-o", "link", "--", "true"], 0);
    assert!(machine.path("link").is_symlink() && machine.read("target").starts_with('{'));
}

#[test]
fn a_signal_ends_a_recording_early_and_in_order() {
    let machine = pasted(17);
    machine.write(SYSCTL, "0\n");
    let args = ["schedstat", "record", "--enable-sysctl", "--duration", "2m"];
    let mut child = machine.stallscope(&args).stderr(std::process::Stdio::null()).spawn().unwrap();
    wait_until(|| machine.read(SYSCTL) == "1\n");
    terminate(&mut child);
    assert_eq!(machine.read(SYSCTL), "0\n");
    assert!(machine.json(&["report"])["seconds"].as_f64().unwrap() < 120.0);
}

#[test]
fn diff_matches_figures_by_meaning_across_versions() {
    let machine = pasted(15);
    record(&machine, 15, 2, &["-o", "old"]);
    record(&machine, 17, 3, &["-o", "new"]);
    let diff = machine.json(&["diff", "old", "new"]);
    let mut sections = diff["sections"].as_array().unwrap().iter();
    let section =
        sections.find(|s| s["cpu"].is_null() && s["domain"] == "MC" && s["idle"] == "busy");
    for (name, first, second, change) in [
        ("lb_count", json!(800), json!(1200), json!(50.0)),
        ("lb_imbalance", json!(400), Value::Null, Value::Null),
        ("lb_imbalance_load", Value::Null, json!(132), Value::Null),
    ] {
        let expected = json!({ "first": first, "second": second, "change_percent": change });
        assert_eq!(section.unwrap()["figures"][name], expected);
    }
    assert_has(
        &squeeze(&machine.run(&["diff", "new", "old"], 0).0),
        "all SMT idle attempts 12000 8000 -33.3%",
    );
    assert_has(
        &squeeze(&machine.run(&["diff", "old", "new", "--raw"], 0).0),
        "\n 2 MC - alb_pushed 10 15 +50.0%",
    );
}
