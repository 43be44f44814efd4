//! Reads the config: defaults, then the file, then the environment.

use std::{collections::BTreeMap, ffi::OsString, fs::File, io::Read, path::Path};

use config::{ConfigError, FileFormat, Map, Source, Value, ValueKind};

use super::{Config, otlp};
use crate::usage_error::UsageError;

const MAX_FILE_BYTES: u64 = 1 << 20;
const PREFIX: &str = "STALLSCOPE_";

/// One key, and where it was set.
struct Setting {
    origin: String,
    key: String,
    value: Value,
}

/// Every valid key, with its default.
type Keys = BTreeMap<String, serde_json::Value>;

pub fn load(
    file: Option<&Path>,
    environment: impl Iterator<Item = (OsString, OsString)>,
) -> Result<Config, UsageError> {
    let keys = keys();
    let mut settings = file.map_or(Ok(Vec::new()), from_file)?;
    let (standard, others): (Vec<_>, Vec<_>) =
        environment.partition(|(name, _)| otlp::is_standard_variable(&name.to_string_lossy()));
    settings.extend(from_environment(others.into_iter()));
    // One by one first, so that every mistake is reported, each with its origin.
    let mut valid = Vec::new();
    let mut mistakes = Vec::new();
    for setting in settings {
        match check(&setting, &keys) {
            Ok(value) => valid.extend(value.map(|value| (setting.key, value))),
            Err(mistake) => mistakes.push(format!("{}: {mistake}", setting.origin)),
        }
    }
    if !mistakes.is_empty() {
        mistakes.truncate(20);
        return Err(UsageError(mistakes.join("\n       ")));
    }
    let mut config = apply(valid).map_err(|error| UsageError(error.to_string()))?;
    config
        .http
        .check()
        .and(config.kubernetes.check())
        .and(config.collectors.check())
        .map_err(|mistake| UsageError(mistake.into()))?;
    let text = |text: OsString| text.to_string_lossy().into_owned();
    let standard = standard.into_iter().map(|(name, value)| (text(name), text(value)));
    config.otlp.resolve(standard.collect()).map_err(UsageError)?;
    Ok(config)
}

fn keys() -> Keys {
    fn collect(path: &str, value: serde_json::Value, keys: &mut Keys) {
        match value {
            serde_json::Value::Object(section) => section
                .into_iter()
                .for_each(|(name, inner)| collect(&join(path, &name), inner, keys)),
            default => drop(keys.insert(path.into(), default)),
        }
    }
    let mut keys = Keys::new();
    collect("", serde_json::to_value(Config::default()).unwrap_or_default(), &mut keys);
    keys
}

fn join(section: &str, name: &str) -> String {
    if section.is_empty() { name.into() } else { format!("{section}.{name}") }
}

fn read(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("can't read it: {error}"))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err("it is larger than the limit of 1 MiB for a config file".into());
    }
    if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
        return Err("it is in UTF-16; save it as UTF-8".into());
    }
    let text = String::from_utf8(bytes).map_err(|error| {
        let line = error.as_bytes()[..error.utf8_error().valid_up_to()]
            .split(|&byte| byte == b'\n')
            .count();
        format!("line {line} is not UTF-8; save the file as UTF-8")
    })?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// A syntax error that comes of copying, which the parser's own message would only hide.
fn pasting_mistake(text: &str) -> Option<String> {
    let at = text.parse::<toml::Table>().err()?.span()?.start;
    let above = text.get(..at)?;
    let line = text[above.rfind('\n').map_or(0, |end| end + 1)..].lines().next()?;
    let code = line.split('#').next().unwrap_or_default();
    let is_invisible = |c: &char| {
        !c.is_ascii() && (c.is_whitespace() || matches!(c, '\u{200b}' | '\u{2060}' | '\u{feff}'))
    };
    let cause = if line.contains('\r') {
        "ends in a carriage return alone; save the file with Unix or Windows line endings".into()
    } else if code.trim_start().starts_with("```") {
        "is a Markdown code fence; delete it, and the one at the other end".into()
    } else if let Some(space) = code.chars().find(is_invisible) {
        format!(
            "has a no-break or invisible space (U+{:04X}), as web pages do; type its spaces anew",
            space as u32
        )
    } else if code.contains(['“', '”', '„', '‘', '’']) {
        "has typographic quotation marks; write \" in their place".into()
    } else {
        return None;
    };
    Some(format!("line {} {cause}", above.matches('\n').count() + 1))
}

fn from_file(path: &Path) -> Result<Vec<Setting>, UsageError> {
    fn flatten(
        origin: &str,
        section: &str,
        table: Map<String, Value>,
        settings: &mut Vec<Setting>,
    ) {
        for (name, value) in table {
            match value.kind {
                ValueKind::Table(inner) if !inner.is_empty() => {
                    flatten(origin, &join(section, &name), inner, settings)
                }
                _ => settings.push(Setting {
                    origin: origin.into(),
                    key: join(section, &name),
                    value,
                }),
            }
        }
    }
    let origin = path.display().to_string();
    let parse = |text: String| {
        config::File::from_str(&text, FileFormat::Toml).collect().map_err(|error| {
            if let Some(cause) = pasting_mistake(&text) {
                return cause;
            }
            // The message quotes a line of the file, in a margin of bars.
            let may_be_secret =
                ["headers", "endpoint", "debug_token"].iter().any(|key| text.contains(key));
            let message = error.to_string();
            let lines = message.lines().filter(|line| !(may_be_secret && line.contains(" |")));
            lines.collect::<Vec<_>>().join("\n")
        })
    };
    let table = read(path)
        .and_then(parse)
        .map_err(|cause| UsageError(format!("{origin}: {}", cause.trim_end())))?;
    let mut settings = Vec::new();
    flatten(&origin, "", table, &mut settings);
    settings.sort_by(|a, b| a.key.cmp(&b.key));
    Ok(settings)
}

fn from_environment(
    variables: impl Iterator<Item = (OsString, OsString)>,
) -> impl Iterator<Item = Setting> {
    variables.filter_map(|(name, value)| {
        let name = name.into_string().ok()?;
        // Kubernetes sets STALLSCOPE_PORT and the like for a Service of that name.
        let key = name
            .strip_prefix(PREFIX)
            .filter(|rest| rest.contains("__"))?
            .to_lowercase()
            .replace("__", ".");
        Some(Setting {
            origin: format!("the variable {name}"),
            key,
            value: value.to_string_lossy().into_owned().into(),
        })
    })
}

/// The value to apply, which an empty section doesn't have; or what is wrong with the setting.
fn check(setting: &Setting, keys: &Keys) -> Result<Option<Value>, String> {
    let Setting { key, value, .. } = setting;
    let Some(default) = keys.get(key) else {
        let example = keys
            .keys()
            .find(|known| known.strip_prefix(key).is_some_and(|rest| rest.starts_with('.')));
        return match (example, &value.kind) {
            (Some(_), ValueKind::Table(_)) => Ok(None),
            (Some(example), _) => Err(format!(
                "`{key}` is a section, not a key; write [{key}], or a key such as `{example}`"
            )),
            (None, _) => {
                Err(format!("unknown key `{key}`; did you mean `{}`?", nearest(key, keys)))
            }
        };
    };
    let value = match &value.kind {
        ValueKind::String(text) if default.is_array() => text
            .split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty())
            .collect::<Vec<_>>()
            .into(),
        _ => value.clone(),
    };
    apply(vec![(key.clone(), value.clone())])
        .map_err(|error| format!("{key}: {}", reason(&error, default)))?;
    Ok(Some(value))
}

fn apply(settings: Vec<(String, Value)>) -> Result<Config, ConfigError> {
    let mut builder = config::Config::builder();
    for (key, value) in settings {
        builder = builder.set_override(key, value)?;
    }
    builder.build()?.try_deserialize()
}

fn reason(error: &ConfigError, default: &serde_json::Value) -> String {
    match error {
        ConfigError::At { error, .. } => reason(error, default),
        ConfigError::Type { unexpected, .. } if default.is_boolean() => {
            format!("{unexpected} is neither true nor false")
        }
        ConfigError::Type { unexpected, expected, .. } => {
            format!("found {unexpected}, but it takes {expected}; the default is {default}")
        }
        other => other.to_string(),
    }
}

/// The valid key most like `key`, which may be misspelt, or in the wrong section.
fn nearest<'a>(key: &str, keys: &'a Keys) -> &'a str {
    let key = key.to_lowercase();
    let last = |key: &str| key.rsplit('.').next().unwrap_or_default().to_owned();
    let likeness = |known: &str| {
        strsim::normalized_damerau_levenshtein(&key, known)
            + strsim::normalized_damerau_levenshtein(&last(&key), &last(known))
    };
    keys.keys().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).map_or("", String::as_str)
}

#[cfg(test)]
mod tests;
