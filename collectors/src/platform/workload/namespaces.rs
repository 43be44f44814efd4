//! Which Kubernetes namespaces the user wants to see.

use wildmatch::WildMatch;

/// The namespaces whose pods may be shown.
#[derive(Clone, Debug, Default)]
pub struct Namespaces {
    include: Vec<WildMatch>,
    exclude: Vec<WildMatch>,
}

impl Namespaces {
    /// Both hold globs. If none is included, all are.
    pub fn new(include: &[String], exclude: &[String]) -> Self {
        let globs = |texts: &[String]| texts.iter().map(|text| WildMatch::new(text)).collect();
        Self { include: globs(include), exclude: globs(exclude) }
    }

    pub fn are_all(&self) -> bool {
        self.include.is_empty() && self.exclude.is_empty()
    }

    pub fn contains(&self, namespace: &str) -> bool {
        let is_in = |globs: &[WildMatch]| globs.iter().any(|glob| glob.matches(namespace));
        (self.include.is_empty() || is_in(&self.include)) && !is_in(&self.exclude)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exclusion_beats_inclusion() {
        let namespaces = Namespaces::new(&["team-*".into()], &["team-secret".into()]);
        let shown = ["team-a", "team-secret", "default"].map(|name| namespaces.contains(name));
        assert_eq!(shown, [true, false, false]);
    }
}
