use std::{fs, time::Duration};

use super::*;

fn load_from(bytes: impl AsRef<[u8]>, variables: &[(&str, &str)]) -> Result<Config, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("agent.toml");
    fs::write(&path, bytes).unwrap();
    load(Some(&path), variables.iter().map(|&(name, value)| (name.into(), value.into())))
        .map_err(|error| error.0)
}

#[track_caller]
fn assert_refused(bytes: impl AsRef<[u8]>, words: &[&str]) {
    let message = load_from(bytes, &[]).unwrap_err();
    for word in ["agent.toml"].iter().chain(words) {
        assert!(message.contains(word), "{word:?} is not in {message:?}");
    }
}

#[test]
fn the_example_has_every_key_at_its_default_with_a_comment() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../config.example.toml");
    let listed: Vec<String> =
        from_file(&path).unwrap().into_iter().map(|setting| setting.key).collect();
    assert_eq!(listed, keys().into_keys().collect::<Vec<_>>());
    let loaded = load(Some(&path), std::iter::empty()).unwrap();
    assert_eq!(toml::to_string(&loaded), toml::to_string(&Config::default()));

    let text = fs::read_to_string(path).unwrap();
    for (above, line) in text.lines().zip(text.lines().skip(1)) {
        assert!(
            line.starts_with('#') || !line.contains('=') || above.starts_with('#'),
            "{line} has no comment"
        );
    }
}

#[test]
fn a_bom_crlf_empty_sections_and_compound_durations_are_fine() {
    let config =
        load_from("\u{feff}[log]\r\n[metrics]\r\nlinger = \"1m30s\"\r\nmin_age = '500ms'\r\n", &[])
            .unwrap();
    assert_eq!(config.metrics.linger, Duration::from_secs(90));
    assert_eq!(config.metrics.min_age, Duration::from_millis(500));
}

#[test]
fn the_environment_overrides_the_file_and_kubernetes_variables_are_ignored() {
    let variables = [
        ("STALLSCOPE_METRICS__MAX_WORKLOADS", "7"),
        ("STALLSCOPE_SCOPE__CGROUPS", "/a, /b"),
        ("STALLSCOPE_COLLECTORS__OFFCPU__ENABLED", "false"),
        ("STALLSCOPE_PORT", "tcp://10.0.0.1:9747"),
    ];
    let config = load_from(
        "scope.cgroups = ['/x', '/y', '/z']\n[metrics]\nmax_workloads = 5\nlinger = '5s'",
        &variables,
    )
    .unwrap();
    assert_eq!((config.metrics.max_workloads, config.metrics.linger), (7, Duration::from_secs(5)));
    assert_eq!(
        config.scope.cgroups.iter().map(|path| path.as_str()).collect::<Vec<_>>(),
        ["/a", "/b"]
    );
    assert!(!config.collectors.offcpu.enabled);
}

#[test]
fn an_unknown_key_names_the_nearest_valid_one() {
    assert_refused("[http]\nlisen = '127.0.0.1:1'", &["`http.lisen`", "`http.listen`"]);
    assert_refused("linger = '1s'", &["`linger`", "`metrics.linger`"]);
    assert_refused("[collectors.ofcpu]\nenabled = true", &["`collectors.offcpu.enabled`"]);
    assert_refused("collectors.offcpu = true", &["is a section"]);
    let message = load_from("", &[("STALLSCOPE_LOG__LEVL", "info")]).unwrap_err();
    assert!(
        message.contains("STALLSCOPE_LOG__LEVL") && message.contains("`log.level`"),
        "{message}"
    );
}

#[test]
fn a_bad_value_says_what_is_allowed() {
    assert_refused("log.format = 'xml'", &["log.format", "text, json"]);
    assert_refused("metrics.linger = 5", &["metrics.linger", "1m30s"]);
    assert_refused("metrics.linger = {}", &["metrics.linger"]);
    assert_refused("metrics.max_workloads = 1.5", &["1 to 100000"]);
    assert_refused("http.listen = 9747", &["127.0.0.1:9747"]);
    assert_refused("collectors.offcpu.enabled = 'maybe'", &["true", "false"]);
    assert_refused("metrics.classic_buckets = ['x']", &["stallscope_runqueue_wait_seconds"]);
}

#[test]
fn a_file_that_is_not_small_utf8_toml_is_refused_with_the_cause() {
    assert_refused("[http]\nlisten 1", &["line 2"]);
    assert_refused(b"# ok\n# caf\xe9\n", &["line 2", "UTF-8"]);
    assert_refused(b"\xff\xfe#\0", &["UTF-16"]);
    assert_refused("#".repeat(2 << 20), &["1 MiB"]);
}

#[test]
fn what_copying_did_to_a_file_is_named() {
    assert_refused("# one\r[log]\r", &["line 1 ends in a carriage return"]);
    assert_refused("\n```toml\n[log]\n```\n", &["line 2 is a Markdown code fence"]);
    assert_refused("[log]\r\nformat\u{a0}= 'json'\r\n", &["line 2 has a no-break", "U+00A0"]);
    assert_refused("log.format = “json”", &["line 1 has typographic quotation marks"]);
    assert_refused("log.format = 'ｊson'", &["U+FF4A"]);
    // Such characters elsewhere don't get the blame.
    assert_refused("# a\u{a0}“b”\nlisten 1 # “c”", &["line 2", "expected"]);
}
