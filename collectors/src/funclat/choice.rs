//! Chooses how a function is probed.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::resolve::Entry;
use crate::platform::{
    Problem,
    capability::{
        Capabilities,
        btf::{Btf, Prototype},
    },
};

/// The most words of arguments that a trampoline passes on.
const MAX_WORDS: u32 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", rename_all = "lowercase")]
pub enum Mechanism {
    Auto,
    Fexit,
    Kretprobe,
}

impl Mechanism {
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Fexit => "fexit",
            Self::Kretprobe => "kretprobe",
        }
    }
}

impl FromStr for Mechanism {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut all = [Self::Auto, Self::Fexit, Self::Kretprobe].into_iter();
        all.find(|known| known.name().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| format!("{text:?} is not auto, fexit or kretprobe"))
    }
}

crate::from_text!(Mechanism);

/// What the kernel offers.
#[derive(Clone, Copy)]
pub struct KernelSupport {
    pub has_kprobes: bool,
    pub has_safe_fexit: bool,
}

impl KernelSupport {
    pub fn of(capabilities: &Capabilities, btf: &Btf) -> Self {
        Self {
            has_kprobes: capabilities.environment.has_kprobes,
            // Without it, a trampoline is freed while a thread still sleeps inside it.
            has_safe_fexit: btf.size_of("bpf_tramp_image").is_some(),
        }
    }

    /// Why fexit can't be used, if it can't.
    fn against_fexit(
        self,
        entries: &[Entry],
        prototype: Option<Prototype>,
    ) -> Option<&'static str> {
        Some(match (entries, prototype) {
            _ if !self.has_safe_fexit => "this kernel's fexit is unsafe in functions that sleep",
            ([_, _, ..], _) => "fexit can't reach several functions of one name",
            ([Entry { module: Some(_), .. }], _) => "it is in a module, where fexit isn't used",
            (_, None) => "BTF doesn't describe it, which fexit needs",
            (_, Some(Prototype { words: Some(..=MAX_WORDS), .. })) => return None,
            _ => "fexit can't pass on its arguments",
        })
    }

    /// The mechanisms to try, in order.
    pub fn choose(
        self,
        wanted: Mechanism,
        entries: &[Entry],
        prototype: Option<Prototype>,
    ) -> Result<&'static [Mechanism], Problem> {
        use Mechanism::{Auto, Fexit, Kretprobe};
        let no_kprobes = "this kernel was built without CONFIG_KPROBES";
        match (wanted, self.against_fexit(entries, prototype), self.has_kprobes) {
            (Auto, None, true) => Ok(&[Fexit, Kretprobe]),
            (Auto | Fexit, None, _) => Ok(&[Fexit]),
            (Auto | Kretprobe, _, true) => Ok(&[Kretprobe]),
            (Fexit, Some(why), true) => Err(Problem::new(why, "Set the mechanism to auto.")),
            (Kretprobe, None, false) => {
                Err(Problem::new(no_kprobes, "Set the mechanism to auto or fexit."))
            }
            (_, Some(why), false) => Err(Problem::new(
                format!("{why}, and {no_kprobes}"),
                "Probe one of its callers, or use a kernel with CONFIG_KPROBES and CONFIG_KPROBE_EVENTS.",
            )),
        }
    }
}

/// Only that of a function which the compiler left as it was, under a name that stands once.
pub fn prototype(btf: &Btf, entries: &[Entry]) -> Option<Prototype> {
    let [Entry { symbol, .. }] = entries else { return None };
    btf.prototype(symbol).filter(|_| !symbol.contains('.'))
}

#[cfg(test)]
mod tests {
    use super::{Mechanism::*, *};

    #[test]
    fn auto_takes_fexit_only_where_it_is_safe_and_fits() {
        let entry = |module: Option<&str>| Entry {
            symbol: "f".into(),
            module: module.map(Into::into),
            address: 0,
        };
        let plain = Prototype { id: 1, words: Some(2), error_bytes: None };
        let all = KernelSupport { has_kprobes: true, has_safe_fexit: true };
        assert_eq!(all.choose(Auto, &[entry(None)], Some(plain)), Ok(&[Fexit, Kretprobe][..]));
        for (support, entries, prototype) in [
            (KernelSupport { has_safe_fexit: false, ..all }, vec![entry(None)], Some(plain)),
            (all, vec![entry(Some("m"))], Some(plain)),
            (all, vec![entry(None), entry(None)], Some(plain)),
            (all, vec![entry(None)], Some(Prototype { words: None, ..plain })),
            (all, vec![entry(None)], None),
        ] {
            assert_eq!(support.choose(Auto, &entries, prototype), Ok(&[Kretprobe][..]));
            assert!(support.choose(Fexit, &entries, prototype).is_err());
            let refusal =
                KernelSupport { has_kprobes: false, ..support }.choose(Auto, &entries, prototype);
            assert!(refusal.unwrap_err().cause.contains("CONFIG_KPROBES"));
        }
    }
}
