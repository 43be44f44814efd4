//! The section's values. Those that can hold a secret show it neither in errors nor when written.

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::{
    Uri,
    header::{HeaderName, HeaderValue},
};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Deserializer, Serialize};

use super::Signal;
use crate::config::values::one_of;

const HIDDEN: &str = "<hidden>";

/// A URL in its parts, each of which may be empty.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Endpoint {
    pub(super) scheme: String,
    login: String,
    /// With its port.
    pub(super) host: String,
    pub(super) path: String,
    /// With its `?`.
    pub(super) query: String,
}

impl Endpoint {
    pub(super) fn is_set(&self) -> bool {
        !self.host.is_empty()
    }

    pub(super) fn authorization(&self) -> Option<HeaderValue> {
        let mut login: Vec<u8> = percent_decode_str(&self.login).collect();
        if !self.login.contains(':') {
            login.push(b':');
        }
        let mut value =
            HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(login))).ok()?;
        value.set_sensitive(true);
        (!self.login.is_empty()).then_some(value)
    }

    pub(super) fn secrets(&self) -> impl Iterator<Item = String> {
        let arguments = self
            .query
            .split(['?', '&'])
            .map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
        let parts = self.login.splitn(2, ':').chain(arguments);
        parts.flat_map(|part| [part.into(), percent_decode_str(part).decode_utf8_lossy().into()])
    }
}

impl TryFrom<String> for Endpoint {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        const MISTAKE: &str = "this is not an http or https URL; write one such as http://localhost:4318, and percent-encode any password in it";
        let text = text.trim();
        if text.is_empty() {
            return Ok(Self::default());
        }
        let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
        let scheme = scheme.to_lowercase();
        let url: Uri = format!("http://{rest}").parse().map_err(|_| MISTAKE)?;
        let authority = url.authority().ok_or(MISTAKE)?.as_str();
        let (login, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        let name = url.host().unwrap_or_default();
        let has_bad_port = url.port().is_none() && host.trim_end_matches(':') != name;
        // An `@` further on is a sign of a password with a bare `/`, `?` or `#`.
        let is_ambiguous = rest.matches('@').count() != authority.matches('@').count();
        let is_http = matches!(&*scheme, "" | "http" | "https");
        if !is_http || name.is_empty() || has_bad_port || is_ambiguous {
            return Err(MISTAKE);
        }
        Ok(Self {
            scheme,
            login: login.into(),
            host: host.into(),
            path: if rest[authority.len()..].starts_with('/') { url.path() } else { "" }.into(),
            query: url.query().map(|query| format!("?{query}")).unwrap_or_default(),
        })
    }
}

impl From<Endpoint> for String {
    fn from(Endpoint { scheme, login, host, path, query }: Endpoint) -> Self {
        let unless_empty = |part: &str, shown| if part.is_empty() { Self::new() } else { shown };
        let scheme = unless_empty(&scheme, format!("{scheme}://"));
        let login = unless_empty(&login, format!("{HIDDEN}@"));
        let query = unless_empty(&query, format!("?{HIDDEN}"));
        format!("{scheme}{login}{host}{path}{query}")
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Header {
    pub(super) name: HeaderName,
    pub(super) value: HeaderValue,
}

impl Header {
    pub(super) const MISTAKE: &str =
        "a header is not of the form name=value, or has a character that HTTP doesn't allow";

    pub(super) fn new(name: &str, value: &[u8]) -> Result<Self, &'static str> {
        let name = name.trim().parse().map_err(|_| Self::MISTAKE)?;
        let mut value = HeaderValue::from_bytes(value.trim_ascii()).map_err(|_| Self::MISTAKE)?;
        value.set_sensitive(true);
        Ok(Self { name, value })
    }
}

impl TryFrom<String> for Header {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (name, value) = text.split_once('=').ok_or(Self::MISTAKE)?;
        // A padded token on its own would pass for a name, and be shown.
        if value.trim().trim_matches('=').is_empty() {
            return Err(Self::MISTAKE);
        }
        if value.trim() == HIDDEN {
            return Err("check-config hid a header's value; put the real one back");
        }
        Self::new(name, value.as_bytes())
    }
}

impl From<Header> for String {
    fn from(header: Header) -> Self {
        format!("{}={HIDDEN}", header.name)
    }
}

/// An attribute of every resource.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Attribute {
    pub key: String,
    pub value: String,
}

impl TryFrom<String> for Attribute {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
            None | Some(("", _)) => Err(format!("{text:?} is not of the form key=value")),
            Some(("service.name", _)) => Err("set service.name with otlp.service_name".into()),
            Some((key, value)) => Ok(Self { key: key.into(), value: value.into() }),
        }
    }
}

impl From<Attribute> for String {
    fn from(Attribute { key, value }: Attribute) -> Self {
        format!("{key}={value}")
    }
}

/// A workload's `service.name`, with placeholders in braces.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "String")]
pub struct Template(String);

impl Default for Template {
    fn default() -> Self {
        Self("stallscope/{workload}".into())
    }
}

impl Template {
    const PLACEHOLDERS: [&str; 7] =
        ["workload", "cgroup", "host", "namespace", "owner", "pod", "container"];

    /// In one pass, so that braces in a workload's name stay text.
    pub fn fill<'a>(&self, mut value_of: impl FnMut(&str) -> &'a str) -> String {
        let mut name = String::new();
        let mut rest = &*self.0;
        while let Some((before, inside)) = rest.split_once('{') {
            let (placeholder, after) = inside.split_once('}').unwrap_or(("", ""));
            name.extend([before, value_of(placeholder)]);
            rest = after;
        }
        name + rest
    }
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let template = Self(text);
        let mut is_valid = !template.0.trim().is_empty();
        template.fill(|placeholder| {
            is_valid &= Self::PLACEHOLDERS.contains(&placeholder);
            ""
        });
        if is_valid {
            return Ok(template);
        }
        let known = Self::PLACEHOLDERS.join("}, {");
        Err(format!("{:?} is not a name with placeholders among {{{known}}}", template.0))
    }
}

pub fn signals<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Signal>, D::Error> {
    #[derive(Deserialize)]
    #[serde(transparent)]
    struct Named(#[serde(deserialize_with = "one_of")] Signal);
    Ok(Vec::<Named>::deserialize(deserializer)?.into_iter().map(|named| named.0).collect())
}
