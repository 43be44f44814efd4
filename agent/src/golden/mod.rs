//! Compares what users get from one fixed input with the files in `tests/golden/`.
//!
//! After a change that is meant, `UPDATE_GOLDEN=1 cargo test released` writes them anew.

pub mod input;
mod outputs;

use std::{env, fs, path::Path};

pub fn check(name: &str, actual: impl AsRef<[u8]>) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden").join(name);
    let actual = actual.as_ref();
    if env::var_os("UPDATE_GOLDEN").is_some() {
        fs::write(&path, actual).unwrap();
    }
    let expected = fs::read(&path).unwrap();
    let actual_text = String::from_utf8_lossy(actual);
    let expected_text = String::from_utf8_lossy(&expected);
    for (number, (actual, expected)) in (1..).zip(actual_text.lines().zip(expected_text.lines())) {
        assert_eq!(actual, expected, "{name}, line {number}");
    }
    assert!(actual == expected, "{name} differs in its length, or in bytes that aren't text");
}
