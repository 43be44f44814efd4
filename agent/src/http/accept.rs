//! Content negotiation: the format and the coding that a scraper asks for.

use axum::http::{HeaderMap, HeaderName, header};

use crate::export::prometheus::Format;

/// One item of an `Accept` or `Accept-Encoding` header.
struct Preference<'a>(&'a str);

impl<'a> Preference<'a> {
    fn all(request: &'a HeaderMap, name: HeaderName) -> impl Iterator<Item = Self> {
        let lines = request.get_all(name).into_iter().filter_map(|line| line.to_str().ok());
        lines.flat_map(|line| line.split(',')).map(Self)
    }

    fn is(&self, name: &str) -> bool {
        self.0.split(';').next().is_some_and(|own| own.trim().eq_ignore_ascii_case(name))
    }

    fn parameter(&self, name: &str) -> Option<&str> {
        let mut parameters = self.0.split(';').filter_map(|pair| pair.split_once('='));
        let (_, value) = parameters.find(|(key, _)| key.trim().eq_ignore_ascii_case(name))?;
        Some(value.trim().trim_matches('"'))
    }

    /// A malformed weight counts as a refusal.
    fn weight(&self) -> f32 {
        let weight = self.parameter("q").map_or(Ok(1.0), str::parse);
        weight.ok().filter(|weight| (0.0..=1.0).contains(weight)).unwrap_or(0.0)
    }

    fn format(&self) -> Option<Format> {
        let version = self.parameter("version");
        if self.is("application/vnd.google.protobuf") {
            let is_ours = self.parameter("proto") == Some("io.prometheus.client.MetricFamily")
                && self.parameter("encoding") == Some("delimited");
            is_ours.then_some(Format::Protobuf)
        } else if self.is("application/openmetrics-text") {
            matches!(version, None | Some("1.0.0" | "0.0.1")).then_some(Format::OpenMetrics)
        } else {
            (self.is("text/plain") || self.is("text/*") || self.is("*/*"))
                .then_some(Format::Classic)
        }
    }
}

/// The heaviest wish that can be met, and the first of equals. Failing that, classic text.
pub fn format(request: &HeaderMap) -> Format {
    // A wildcard doesn't speak for a type that is named.
    let names_text = Preference::all(request, header::ACCEPT).any(|wish| wish.is("text/plain"));
    let mut best = (Format::Classic, 0.0);
    for wish in Preference::all(request, header::ACCEPT) {
        if let Some(format) = wish.format()
            && wish.weight() > best.1
            && !(names_text && (wish.is("*/*") || wish.is("text/*")))
        {
            best = (format, wish.weight());
        }
    }
    best.0
}

pub fn gzip(request: &HeaderMap) -> bool {
    Preference::all(request, header::ACCEPT_ENCODING)
        .any(|wish| wish.is("gzip") && wish.weight() > 0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(name: HeaderName, value: &str) -> HeaderMap {
        HeaderMap::from_iter([(name, value.parse().unwrap())])
    }

    #[test]
    fn the_heaviest_format_that_we_have_wins() {
        let protobuf = "application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily";
        let open = "application/openmetrics-text";
        for (accept, expected) in [
            (String::new(), Format::Classic),
            ("text/html, */*;q=0.8".into(), Format::Classic),
            (format!("{open};version=1.0.0,text/plain;version=0.0.4;q=0.5"), Format::OpenMetrics),
            (format!("{open};q=0.5, {protobuf}; encoding=\"delimited\"; Q=0.6"), Format::Protobuf),
            (format!("{protobuf};encoding=text,{open};q=0.1"), Format::OpenMetrics),
            (format!("{open};version=2.0.0,text/plain;q=0.1"), Format::Classic),
            (format!("{open},text/plain"), Format::OpenMetrics),
            (format!("text/plain,{open}"), Format::Classic),
            (format!("{open};q=0"), Format::Classic),
            (format!("{open};q=NaN,{open};q=7"), Format::Classic),
            (format!("*/*,text/plain;q=0,{open};q=0.1"), Format::OpenMetrics),
        ] {
            assert_eq!(format(&request(header::ACCEPT, &accept)), expected, "{accept}");
        }
    }

    #[test]
    fn gzip_is_used_only_where_it_is_wanted() {
        let codings = ["gzip", "br, GZIP; q=0.5", "gzip;q=0.0", "identity"];
        assert_eq!(
            codings.map(|coding| gzip(&request(header::ACCEPT_ENCODING, coding))),
            [true, true, false, false]
        );
    }
}
