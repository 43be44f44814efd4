//! `explain --from`, on recordings that released versions wrote. It needs no privileges.

use std::{
    fs::{self, File},
    process::{Command, Output},
};

use serde_json::{Value, json};
use tempfile::TempDir;

/// Every later release must open it, so it is never written anew.
const FORMAT_1: &str = "tests/recordings/format-1.stallscope";

/// Likewise. Redis ran slow scripts and a C program slept with a mutex held, both from 08:45:08 for
/// 35 s. Then a JVM's heap filled, and the agent was killed at 08:46:32 and started again.
const HISTORY_1: &str = "tests/recordings/history-1";

fn explain(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_stallscope"));
    command.env_clear().arg("explain").args(args);
    command
}

fn stdout(command: &mut Command) -> Vec<u8> {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    stdout
}

fn report(args: &[&str]) -> Value {
    serde_json::from_slice(&stdout(explain(&["--json"]).args(args))).unwrap()
}

fn names(args: &[&str]) -> Vec<String> {
    let report = report(&[&["--from", FORMAT_1], args].concat());
    let workloads = report["workloads"].as_array().unwrap();
    workloads.iter().map(|workload| workload["name"].as_str().unwrap().into()).collect()
}

#[track_caller]
fn refuses(args: &[&str], status: i32, words: &str) {
    let output = explain(args).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(stderr.contains(words) && output.stdout.is_empty(), "{stderr}");
    assert_eq!(output.status.code(), Some(status), "{stderr}");
}

/// Later releases may add fields.
fn assert_holds(actual: &Value, expected: &Value, path: &str) {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => {
            for (key, value) in expected {
                assert_holds(&actual[key], value, &format!("{path}.{key}"));
            }
        }
        (Value::Array(actual), Value::Array(expected)) if actual.len() == expected.len() => {
            actual.iter().zip(expected).for_each(|(a, b)| assert_holds(a, b, path));
        }
        _ => assert_eq!(actual, expected, "{path}"),
    }
}

#[test]
fn format_1_opens_whole() {
    let expected = fs::read("tests/recordings/format-1.json").unwrap();
    assert_holds(&report(&["--from", FORMAT_1]), &serde_json::from_slice(&expected).unwrap(), "");
}

#[test]
fn a_target_narrows_a_recording_and_a_missing_one_gets_the_nearest_name() {
    assert!(names(&[]).len() > 2);
    assert_eq!(names(&["--pod", "shop/api-0"]), ["shop/api-0/app"]);
    refuses(&["--from", FORMAT_1, "--pod", "shop/api-1"], 2, "nearest name here is shop/api-0");
}

#[test]
fn a_narrowed_copy_passes_through_a_pipe() {
    let folder = TempDir::new().unwrap();
    let copy = folder.path().join("copy");
    let narrowed = ["--from", FORMAT_1, "--pod", "shop/api-0"];
    fs::write(&copy, stdout(explain(&narrowed).args(["--save", "-"]))).unwrap();
    let piped = stdout(explain(&["--from", "-"]).stdin(File::open(copy).unwrap()));
    assert_eq!(String::from_utf8(piped), String::from_utf8(stdout(&mut explain(&narrowed))));
}

#[test]
fn a_bad_file_is_named_with_its_fault() {
    let whole = fs::read(FORMAT_1).unwrap();
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("bad").to_string_lossy().into_owned();
    for (content, fault) in [
        (&whole[..whole.len() - 1], "bad is cut short"),
        (b"{\"workloads\": []}", "bad is not a recording"),
        (b"stallscope recording 99\n", "newer stallscope"),
    ] {
        fs::write(&path, content).unwrap();
        refuses(&["--from", &path], 1, fault);
    }
    refuses(&["--from", "/dev/zero"], 1, "is not a recording");
}

#[test]
fn a_report_never_overwrites_its_recording() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("copy").to_string_lossy().into_owned();
    fs::copy(FORMAT_1, &path).unwrap();
    refuses(&["--from", &path, "--output", &path], 2, "would overwrite");
    refuses(&["--from", FORMAT_1, "--save", &path, "--output", &path], 2, "the same file");
    assert_eq!(fs::read(path).unwrap(), fs::read(FORMAT_1).unwrap());
}

/// Each workload that has a diagnosis, with its kind.
fn kinds(times: &[&str]) -> Vec<String> {
    let report = report(&[&["--from", HISTORY_1], times].concat());
    let all = report["workloads"].as_array().unwrap().iter().map(|one| &one["diagnoses"][0]);
    let leading = all.filter(|first| !first.is_null() && first["confidence"] != "possible");
    let mut kinds: Vec<_> = leading
        .map(|one| format!("{} {}", one["workload"], one["kind"]).replace('"', ""))
        .collect();
    kinds.sort();
    kinds
}

#[test]
fn history_1_opens_whole() {
    let first = ["/shop/cache busy_thread", "/shop/ledger app_lock", "/shop/worker slow_peer"];
    assert_eq!(kinds(&[]), [&["/shop/api gc"][..], &first].concat());
    assert_eq!(kinds(&["--since", "2027-01-01T08:45:10Z", "--until", "08:45:30 UTC"]), first);
    assert!(kinds(&["--until", "2027-01-01T08:45:00Z"]).is_empty());

    // By the files' names.
    let all = report(&["--from", HISTORY_1]);
    assert!((all["duration_seconds"].as_f64().unwrap() - (104.332 + 21.690)).abs() < 0.01);
    let gap = json!([{"from": "2027-01-01T08:46:16Z", "to": "2027-01-01T08:46:35Z"}]);
    assert_eq!((&all["stretch"]["unmeasured"], &all["stretch"]["problems"]), (&gap, &json!([])));
}

#[test]
fn each_incident_has_a_command_that_gives_its_verdict() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_stallscope"));
    let listed = stdout(command.args(["incidents", "--json", "--from", HISTORY_1]));
    let listed: Value = serde_json::from_slice(&listed).unwrap();
    let incidents = listed["incidents"].as_array().unwrap();
    assert_eq!(incidents.len(), 3);
    for incident in incidents {
        let words: Vec<_> = incident["command"].as_str().unwrap().split(' ').skip(2).collect();
        let found = &report(&words)["workloads"][0]["diagnoses"][0];
        assert_eq!(found["kind"], incident["diagnoses"][0]["kind"], "{incident:#}");
    }
}

#[test]
fn times_are_read_and_told_in_the_users_zone() {
    let mut command = explain(&["--from", HISTORY_1, "--at", "2027-01-01 14:15"]);
    let stderr = String::from_utf8(command.env("TZ", "IST-5:30").output().unwrap().stderr).unwrap();
    assert!(stderr.contains("From 2027-01-01 14:14:49 to 14:16:16 IST (UTC+05:30)."), "{stderr}");
}

#[test]
fn a_question_that_a_history_cannot_answer_is_refused() {
    refuses(
        &["--from", HISTORY_1, "--at", "2026-12-29 03:10 UTC"],
        1,
        "Its files are from 2027-01-01",
    );
    refuses(&["--from", "tests"], 1, "no history in it");
    refuses(&["--from", FORMAT_1, "--at", "03:10"], 2, "directory of a history");
}
