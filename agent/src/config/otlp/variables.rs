//! The standard `OTEL_*` variables. As their specification asks, an empty one counts as unset, and
//! a choice or number that isn't understood is ignored with a warning.

use std::{collections::BTreeMap, time::Duration};

use clap::ValueEnum;
use percent_encoding::percent_decode_str;

use super::{Attribute, Header, Otlp, Signal};

/// Those that follow `OTEL_`, and those that follow `OTEL_EXPORTER_OTLP_` and perhaps a signal.
const GENERAL: [&str; 8] = [
    "SDK_DISABLED",
    "TRACES_EXPORTER",
    "METRICS_EXPORTER",
    "RESOURCE_ATTRIBUTES",
    "SERVICE_NAME",
    "METRIC_EXPORT_INTERVAL",
    "EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE",
    "EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION",
];
const OF_TRANSPORT: [&str; 9] = [
    "ENDPOINT",
    "HEADERS",
    "PROTOCOL",
    "COMPRESSION",
    "TIMEOUT",
    "CERTIFICATE",
    "CLIENT_CERTIFICATE",
    "CLIENT_KEY",
    "INSECURE",
];

fn is_known(name: &str) -> bool {
    let Some(name) = name.strip_prefix("OTEL_") else { return true };
    let starts = ["EXPORTER_OTLP_", "EXPORTER_OTLP_TRACES_", "EXPORTER_OTLP_METRICS_"];
    let mut ends = starts.iter().filter_map(|start| name.strip_prefix(start));
    GENERAL.contains(&name) || ends.any(|end| OF_TRANSPORT.contains(&end))
}

pub struct Variables {
    values: BTreeMap<String, String>,
    pub warnings: Vec<String>,
}

impl Variables {
    pub fn new(values: BTreeMap<String, String>) -> Self {
        Self { values, warnings: Vec::new() }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// Once, though each signal may come upon it.
    pub fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Without their values, which can be secrets.
    pub fn warn_of_unknown(&mut self) {
        let unknown = self.values.keys().filter(|name| !is_known(name) && self.get(name).is_some());
        let names: Vec<_> = unknown.map(String::as_str).collect();
        if !names.is_empty() {
            self.warn(format!("ignoring {}, which stallscope doesn't read", names.join(", ")));
        }
    }

    fn lenient<T>(
        &mut self,
        name: &str,
        allowed: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        let text = self.get(name)?;
        let value = parse(text);
        if value.is_none() {
            self.warnings.push(format!("ignoring {name}: {text:?} is not {allowed}"));
        }
        value
    }

    /// For what can't be ignored without sending data to the wrong place, or in the wrong name.
    fn strict<T, E: std::fmt::Display>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, String> {
        self.get(name).map(parse).transpose().map_err(|why| format!("the variable {name}: {why}"))
    }

    pub fn is_true(&mut self, name: &str) -> Option<bool> {
        self.get(name)?;
        self.lenient(name, "true or false", |text| text.to_lowercase().parse().ok()).or(Some(false))
    }

    fn choice<T: ValueEnum>(&mut self, name: &str, allowed: &str) -> Option<T> {
        self.lenient(name, allowed, |text| T::from_str(text, true).ok())
    }

    fn milliseconds(&mut self, name: &str, least: u32) -> Option<Duration> {
        self.lenient(name, &format!("a whole number of milliseconds from {least}"), |text| {
            let number = text.parse::<u32>().ok().filter(|&number| number >= least)?;
            Some(Duration::from_millis(number.into()))
        })
    }

    /// The variables that are not about one signal's transport.
    pub fn apply_general(&mut self, otlp: &mut Otlp) -> Result<(), String> {
        self.apply_transport("OTEL_EXPORTER_OTLP_", otlp)?;
        set(&mut otlp.metrics_interval, self.milliseconds("OTEL_METRIC_EXPORT_INTERVAL", 100));
        let name = "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE";
        set(&mut otlp.temporality, self.choice(name, "cumulative, delta or lowmemory"));
        let name = "OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION";
        set(
            &mut otlp.histograms,
            self.choice(name, "explicit_bucket_histogram or base2_exponential_bucket_histogram"),
        );
        for signal in Signal::value_variants() {
            let name = format!("OTEL_{}_EXPORTER", signal.name().to_uppercase());
            let is_on = |text: &str| match &*text.to_lowercase() {
                "otlp" => Some(true),
                "none" => Some(false),
                _ => None,
            };
            match self.lenient(&name, "otlp or none", is_on) {
                Some(false) => otlp.signals.retain(|other| other != signal),
                Some(true) if !otlp.signals.contains(signal) => {
                    self.warn(format!("ignoring {name}: add that signal to otlp.signals"))
                }
                _ => {}
            }
        }

        let name = "OTEL_RESOURCE_ATTRIBUTES";
        let attributes =
            self.lenient(name, "a list of key=value in percent-encoded UTF-8", |text| {
                let decode = |part: &str| Some(percent_decode_str(part).decode_utf8().ok()?.into());
                let attribute =
                    |(key, value)| Some(Attribute { key: decode(key)?, value: decode(value)? });
                pairs(text).map(|pair| attribute(pair?)).collect::<Option<Vec<_>>>()
            });
        for attribute in attributes.unwrap_or_default() {
            if attribute.key == "service.name" {
                set(&mut otlp.service_name, self.strict(name, |_| attribute.value.try_into())?);
            } else {
                otlp.resource_attributes.retain(|earlier| earlier.key != attribute.key);
                otlp.resource_attributes.push(attribute);
            }
        }
        let service = self.strict("OTEL_SERVICE_NAME", |text| text.to_owned().try_into())?;
        set(&mut otlp.service_name, service);
        Ok(())
    }

    /// The variables that exist both for all signals and for each, under `prefix`.
    pub fn apply_transport(&mut self, prefix: &str, otlp: &mut Otlp) -> Result<(), String> {
        let name = |suffix| format!("{prefix}{suffix}");
        let header = |pair: Option<(&str, &str)>| {
            let (name, value) = pair.ok_or(Header::MISTAKE)?;
            Header::new(name, &percent_decode_str(value).collect::<Vec<_>>())
        };
        set(&mut otlp.endpoint, self.strict(&name("ENDPOINT"), |url| url.to_owned().try_into())?);
        set(
            &mut otlp.headers,
            self.strict(&name("HEADERS"), |text| pairs(text).map(header).collect())?,
        );
        set(&mut otlp.protocol, self.choice(&name("PROTOCOL"), "http/protobuf or grpc"));
        set(&mut otlp.compression, self.choice(&name("COMPRESSION"), "gzip or none"));
        set(&mut otlp.timeout, self.milliseconds(&name("TIMEOUT"), 0));
        set(&mut otlp.ca_file, self.get(&name("CERTIFICATE")).map(Into::into));
        set(&mut otlp.cert_file, self.get(&name("CLIENT_CERTIFICATE")).map(Into::into));
        set(&mut otlp.key_file, self.get(&name("CLIENT_KEY")).map(Into::into));
        Ok(())
    }
}

fn set<T>(key: &mut T, value: Option<T>) {
    if let Some(value) = value {
        *key = value;
    }
}

/// The items of `a=1,b=2`, with `None` for one that is malformed.
fn pairs(text: &str) -> impl Iterator<Item = Option<(&str, &str)>> {
    text.split(',').filter(|item| !item.trim().is_empty()).map(|item| {
        let (key, value) = item.split_once('=')?;
        (!key.trim().is_empty()).then_some((key.trim(), value.trim()))
    })
}
