//! Picks the failed tests out of a guest's output, for the summary.

const LINES_SHOWN: usize = 6;
const LINE_WIDTH: usize = 300;

/// Each failed test's name and the start of its message, on lines that begin with a newline.
pub fn digest(output: &str) -> String {
    // The harness lists the messages under this heading, and then the names under it once more.
    let messages = output.split("\nfailures:\n").nth(1).unwrap_or_default();
    let (mut digest, mut room) = (String::new(), 0);
    for line in messages.lines().filter(|line| !line.trim().is_empty()) {
        if let Some(name) = line.strip_prefix("---- ").and_then(|rest| rest.strip_suffix(" ----")) {
            digest.extend(["\n  ", name]);
            room = LINES_SHOWN;
        } else if room > 0 {
            digest.extend("\n    ".chars().chain(line.chars().take(LINE_WIDTH)));
            room -= 1;
        }
    }
    digest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_failure_is_named_with_the_start_of_its_message() {
        let output = "test a::one ... FAILED\ntest a::two ... FAILED\n\nfailures:\n\n\
                      ---- a::one ----\n1\n2\n3\n4\n5\n6\n7\n\n---- a::two ----\ntoo slow\n\n\n\
                      failures:\n    a::one\n    a::two\n\ntest result: FAILED.\n";
        let expected =
            "\n  a::one\n    1\n    2\n    3\n    4\n    5\n    6\n  a::two\n    too slow";
        assert_eq!(digest(output), expected);
        assert_eq!(digest("test a::one ... ok\n"), "");
    }
}
