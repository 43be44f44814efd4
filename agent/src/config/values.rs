//! Values that are checked as they are read, with errors that say what is allowed.

use std::{
    fmt,
    net::{Ipv4Addr, SocketAddr},
    str::FromStr,
};

use clap::ValueEnum;
use serde::{Deserialize, Deserializer, Serialize, de::Error};

/// An address to listen on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String")]
pub struct Address(pub SocketAddr);

impl Address {
    pub fn loopback(port: u16) -> Self {
        Self((Ipv4Addr::LOCALHOST, port).into())
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.trim().replacen("localhost:", "127.0.0.1:", 1).parse().map(Self).map_err(|_| {
            format!("{text:?} is not an IP address and a port; write 127.0.0.1:9747 for this machine only, or 0.0.0.0:9747 or [::]:9747 for all")
        })
    }
}

stallscope_collectors::from_text!(Address);

/// An address, or `off`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct OptionalAddress(pub Option<Address>);

impl FromStr for OptionalAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("off") {
            return Ok(Self(None));
        }
        text.parse().map(|address| Self(Some(address))).map_err(|reason| reason + ", or \"off\"")
    }
}

stallscope_collectors::from_text!(OptionalAddress);

impl From<OptionalAddress> for String {
    fn from(address: OptionalAddress) -> Self {
        address.0.map_or("off".into(), |address| address.0.to_string())
    }
}

/// A token, which is never shown. Empty if there is none.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Token(String);

impl Token {
    const SHORTEST: usize = 16;

    pub fn get(&self) -> Option<&str> {
        Some(&*self.0).filter(|token| !token.is_empty())
    }
}

impl TryFrom<String> for Token {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim();
        let is_usable =
            text.len() >= Self::SHORTEST && text.bytes().all(|byte| byte.is_ascii_graphic());
        if text.is_empty() || is_usable {
            return Ok(Self(text.into()));
        }
        Err(format!(
            "it must be at least {} ASCII characters, with no space; `openssl rand -hex 16` makes one",
            Self::SHORTEST
        ))
    }
}

impl From<Token> for String {
    fn from(token: Token) -> Self {
        token.get().map_or("", |_| "(hidden)").into()
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from(self.clone()))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

pub fn not_allowed<E: Error>(text: &str, allowed: &[String]) -> E {
    // Such as a full-width or Cyrillic letter, which can look just like the right one.
    let odd = text.chars().find(|c| !c.is_ascii());
    let odd = odd.map(|c| format!("; it has the character U+{:04X}, so type it anew", c as u32));
    E::custom(format!("{text:?} is not one of: {}{}", allowed.join(", "), odd.unwrap_or_default()))
}

pub fn one_of<'de, D: Deserializer<'de>, T: ValueEnum>(deserializer: D) -> Result<T, D::Error> {
    let text = String::deserialize(deserializer)?;
    T::from_str(text.trim(), true).map_err(|_| {
        let names = T::value_variants()
            .iter()
            .filter_map(|choice| Some(choice.to_possible_value()?.get_name().to_owned()));
        not_allowed(&text, &names.collect::<Vec<_>>())
    })
}
