//! The `[otlp]` section, and where it sends each signal.

mod proxy;
mod values;
mod variables;

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use clap::ValueEnum;
use hyper::{HeaderMap, Uri, header::AUTHORIZATION};
use hyper_util::client::proxy::matcher::Intercept;
use serde::{Deserialize, Serialize};
use stallscope_collectors::platform::{bounded, duration};
pub use values::{Attribute, Endpoint, Header, Template};

use super::values::one_of;

const HOUR: u64 = 3_600_000_000;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
pub struct Otlp {
    pub endpoint: Endpoint,
    #[serde(deserialize_with = "one_of")]
    pub protocol: Protocol,
    #[serde(deserialize_with = "values::signals")]
    pub signals: Vec<Signal>,
    pub headers: Vec<Header>,
    #[serde(deserialize_with = "one_of")]
    pub compression: Compression,
    #[serde(serialize_with = "duration::serialize")]
    #[serde(deserialize_with = "bounded::duration::<_, 0, HOUR>")]
    pub timeout: Duration,
    pub ca_file: PathBuf,
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
    pub service_name: Template,
    pub resource_attributes: Vec<Attribute>,
    #[serde(serialize_with = "duration::serialize")]
    #[serde(deserialize_with = "bounded::duration::<_, 100_000, HOUR>")]
    pub metrics_interval: Duration,
    #[serde(deserialize_with = "one_of")]
    pub temporality: Temporality,
    #[serde(deserialize_with = "one_of")]
    pub histograms: Histograms,
    #[serde(deserialize_with = "bounded::integer::<_, 1, 1_000_000>")]
    pub max_queued_spans: u32,
    #[serde(serialize_with = "duration::serialize")]
    #[serde(deserialize_with = "bounded::duration::<_, 0, HOUR>")]
    pub flush_timeout: Duration,
    /// What the keys above and the `OTEL_*` variables come to. Empty: export is off.
    #[serde(skip)]
    pub routes: Vec<Route>,
    /// For the log, which starts after the config is read.
    #[serde(skip)]
    pub warnings: Vec<String>,
}

impl Default for Otlp {
    fn default() -> Self {
        Self {
            endpoint: Endpoint::default(),
            protocol: Protocol::HttpProtobuf,
            signals: vec![Signal::Traces],
            headers: Vec::new(),
            compression: Compression::Gzip,
            timeout: Duration::from_secs(10),
            ca_file: PathBuf::new(),
            cert_file: PathBuf::new(),
            key_file: PathBuf::new(),
            service_name: Template::default(),
            resource_attributes: Vec::new(),
            metrics_interval: Duration::from_secs(60),
            temporality: Temporality::Cumulative,
            histograms: Histograms::Exponential,
            max_queued_spans: 8192,
            flush_timeout: Duration::from_secs(5),
            routes: Vec::new(),
            warnings: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Signal {
    Traces,
    Metrics,
}

impl Signal {
    pub fn name(self) -> &'static str {
        match self {
            Self::Traces => "traces",
            Self::Metrics => "metrics",
        }
    }

    fn grpc_method(self) -> &'static str {
        match self {
            Self::Traces => "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
            Self::Metrics => "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
pub enum Protocol {
    #[serde(rename = "http/protobuf")]
    #[value(name = "http/protobuf")]
    HttpProtobuf,
    #[serde(rename = "grpc")]
    Grpc,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    Gzip,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Temporality {
    Cumulative,
    #[value(alias = "lowmemory")]
    Delta,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Histograms {
    #[value(alias = "base2_exponential_bucket_histogram")]
    Exponential,
    #[value(alias = "explicit_bucket_histogram")]
    Explicit,
}

/// Whether a variable is one for [`Otlp::resolve`].
pub fn is_standard_variable(name: &str) -> bool {
    name.starts_with("OTEL_")
        || proxy::VARIABLES.iter().any(|known| known.eq_ignore_ascii_case(name))
}

/// Where one signal goes, and how.
#[derive(Clone, Debug)]
pub struct Route {
    pub signal: Signal,
    pub protocol: Protocol,
    /// Without credentials, but a query may hold a secret: show [`Route::place`] instead.
    pub url: Uri,
    pub headers: HeaderMap,
    pub compression: Compression,
    pub timeout: Option<Duration>,
    pub ca_file: Option<PathBuf>,
    /// The client's certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub proxy: Option<Intercept>,
    /// What must not be repeated from a backend's answer, longest first.
    pub secrets: Vec<String>,
}

impl Route {
    pub fn is_secure(&self) -> bool {
        self.url.scheme_str() == Some("https")
    }

    /// Whether a proxy must pass its bytes on unread.
    pub fn needs_tunnel(&self) -> bool {
        self.is_secure() || self.protocol == Protocol::Grpc
    }

    /// The URL, as far as it is safe to show.
    pub fn place(&self) -> String {
        let scheme = self.url.scheme_str().unwrap_or_default();
        let authority = self.url.authority().map_or("", |authority| authority.as_str());
        let proxy = self.proxy.as_ref().and_then(|proxy| proxy.uri().authority());
        let way = proxy.map(|proxy| format!(" through the proxy {proxy}")).unwrap_or_default();
        match self.protocol {
            Protocol::Grpc => format!("{scheme}://{authority} (gRPC){way}"),
            Protocol::HttpProtobuf => format!("{scheme}://{authority}{}{way}", self.url.path()),
        }
    }
}

impl Otlp {
    /// Applies the `OTEL_*` variables, and works out the routes.
    pub fn resolve(&mut self, variables: BTreeMap<String, String>) -> Result<(), String> {
        let mut variables = variables::Variables::new(variables);
        if variables.is_true("OTEL_SDK_DISABLED") == Some(true) {
            self.signals.clear();
            return Ok(());
        }
        variables.apply_general(self)?;
        let is_insecure = variables.is_true("OTEL_EXPORTER_OTLP_INSECURE");
        for &signal in Signal::value_variants() {
            let prefix = format!("OTEL_EXPORTER_OTLP_{}_", signal.name().to_uppercase());
            let has_own_endpoint = variables.get(&format!("{prefix}ENDPOINT")).is_some();
            if !self.signals.contains(&signal) {
                variables.warnings.extend(has_own_endpoint.then(|| {
                    format!("{prefix}ENDPOINT is unused, since otlp.signals lacks that signal")
                }));
                continue;
            }
            let mut own = self.clone();
            variables.apply_transport(&prefix, &mut own)?;
            let is_insecure = variables.is_true(&format!("{prefix}INSECURE")).or(is_insecure);
            if own.endpoint.is_set() {
                let route = own.route(signal, has_own_endpoint, is_insecure == Some(true))?;
                let proxy = proxy::choose(&mut variables, &route.url, route.needs_tunnel());
                self.routes.push(Route { proxy, ..route });
            }
        }
        variables.warn_of_unknown();
        self.warnings = variables.warnings;
        Ok(())
    }

    fn route(&self, signal: Signal, is_whole: bool, is_insecure: bool) -> Result<Route, String> {
        let Endpoint { scheme, host, path, query, .. } = &self.endpoint;
        let scheme = match (scheme.as_str(), self.protocol) {
            ("", Protocol::HttpProtobuf) => {
                return Err(format!(
                    "the OTLP endpoint {host} has no scheme; write http://{host} or https://{host}"
                ));
            }
            ("", Protocol::Grpc) if is_insecure => "http",
            ("", Protocol::Grpc) => "https",
            (scheme, _) => scheme,
        };
        let rest = match self.protocol {
            Protocol::Grpc => signal.grpc_method().into(),
            Protocol::HttpProtobuf if is_whole && path.is_empty() => format!("/{query}"),
            Protocol::HttpProtobuf if is_whole => format!("{path}{query}"),
            Protocol::HttpProtobuf => {
                format!("{}/v1/{}{query}", path.strip_suffix('/').unwrap_or(path), signal.name())
            }
        };
        let url = format!("{scheme}://{host}{rest}").parse();

        let file = |path: &PathBuf| (!path.as_os_str().is_empty()).then(|| path.clone());
        let identity = match (file(&self.cert_file), file(&self.key_file)) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => return Err("a client certificate needs both otlp.cert_file and otlp.key_file, or both of their OTEL_* variables".into()),
        };
        let mut headers: HeaderMap =
            self.headers.iter().map(|header| (header.name.clone(), header.value.clone())).collect();
        if let Some(login) = self.endpoint.authorization() {
            headers.entry(AUTHORIZATION).or_insert(login);
        }
        let values = headers.values().map(|value| String::from_utf8_lossy(value.as_bytes()));
        // A backend may quote a token without its scheme.
        let mut secrets: Vec<String> = values
            .flat_map(|value| [value.rsplit(' ').next().unwrap_or_default().into(), value.into()])
            .chain(self.endpoint.secrets())
            // Hiding a tenant called `1` would only garble status codes.
            .filter(|secret| secret.len() >= 4)
            .collect();
        secrets.sort_by_key(|secret| usize::MAX - secret.len());
        Ok(Route {
            signal,
            protocol: self.protocol,
            url: url.map_err(|error| format!("the OTLP endpoint is not a URL: {error}"))?,
            headers,
            compression: self.compression,
            timeout: Some(self.timeout).filter(|timeout| !timeout.is_zero()),
            ca_file: file(&self.ca_file),
            identity,
            proxy: None,
            secrets,
        })
    }
}

#[cfg(test)]
mod tests;
