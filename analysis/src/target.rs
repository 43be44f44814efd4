//! Decides which workloads a user means, and suggests names where none fits.

use std::collections::BTreeSet;

use stallscope_model::{CgroupPath, Identity, Level, Selector};

use crate::text::{list, printable};

const MAX_SUGGESTIONS: usize = 3;

#[derive(Debug, PartialEq)]
pub enum Miss {
    /// With a sentence that gives the nearest names, if there are any of that kind.
    Unknown(Option<String>),
    /// With a message that names the choices.
    Ambiguous(String),
}

/// A selector for one pod, owner, container or unit. The name of no pod can be an owner's.
pub fn resolve(selector: &Selector, known: &[Identity]) -> Result<Selector, Miss> {
    let choices: BTreeSet<_> = known.iter().filter_map(|name| choice(selector, name)).collect();
    let choices: Vec<_> = choices.into_iter().collect();
    // As with systemctl, a unit is the system's before it is a user's or a container's.
    let is_system_unit = |cgroup: &&&str| {
        let mut parents = CgroupPath::ancestors(cgroup).skip(1);
        matches!(selector, Selector::Unit(_)) && parents.all(|parent| parent.ends_with(".slice"))
    };
    match (selector, &choices[..]) {
        (_, [_]) => Ok(selector.clone()),
        (Selector::Pod(name), []) => match resolve(&Selector::Owner(name.clone()), known) {
            Err(Miss::Unknown(_)) => Err(Miss::Unknown(nearest(selector, known))),
            owner => owner,
        },
        (_, []) => Err(Miss::Unknown(nearest(selector, known))),
        _ if let [cgroup] = choices.iter().filter(is_system_unit).collect::<Vec<_>>()[..] => {
            cgroup.parse().map(Selector::Cgroup).map_err(Miss::Ambiguous)
        }
        _ => Err(Miss::Ambiguous(format!(
            "the {} {selector} can be any of {}\n  Give {}.",
            selector.noun(),
            printable(&list(&choices, 5)),
            if matches!(selector, Selector::Unit(_)) {
                "one as the cgroup"
            } else {
                "its whole name"
            },
        ))),
    }
}

/// The whole name of what the selector means by this workload.
fn choice<'a>(selector: &'a Selector, workload: &'a Identity) -> Option<&'a str> {
    let cgroup = selector.cgroup_around(workload)?;
    Some(match selector {
        Selector::Cgroup(_) | Selector::Unit(_) => cgroup,
        Selector::Pod(_) => workload.at(Level::Pod),
        Selector::Owner(_) => workload.at(Level::Owner),
        Selector::Container(_) => workload,
    })
}

/// The names that this workload has, of the selector's kind.
fn names<'a>(selector: &Selector, workload: &'a Identity) -> Vec<&'a str> {
    let cgroups = workload.cgroup().into_iter().flat_map(CgroupPath::ancestors);
    let is_unit =
        |step: &&str| [".service", ".scope", ".slice"].iter().any(|end| step.ends_with(end));
    let in_pod = |level| workload.pod().map(|_| &**workload.at(level)).into_iter().collect();
    match selector {
        Selector::Cgroup(_) => cgroups.filter(|cgroup| *cgroup != "/").collect(),
        Selector::Unit(_) => {
            cgroups.filter_map(|path| path.rsplit('/').next()).filter(is_unit).collect()
        }
        Selector::Pod(_) => in_pod(Level::Pod),
        Selector::Owner(_) => in_pod(Level::Owner),
        Selector::Container(_) => {
            workload.label("container").map(|_| &**workload).into_iter().collect()
        }
    }
}

/// A sentence with the names that are most like the selector's.
pub fn nearest(selector: &Selector, known: &[Identity]) -> Option<String> {
    // Only so much, since comparing takes time by the product of the lengths.
    let wanted: String = selector.to_string().trim_start_matches('/').chars().take(256).collect();
    // People leave out the start of a name, and a unit's type.
    let distance = |name: &str| {
        let ends = name.match_indices(['/', ':']).map(|(at, _)| &name[at + 1..]).chain([name]);
        let forms = ends.flat_map(|end| [end, end.trim_end_matches(".service")]);
        forms.map(|form| strsim::levenshtein(form, &wanted)).min().unwrap_or_default()
    };
    let all: BTreeSet<_> = known.iter().flat_map(|workload| names(selector, workload)).collect();
    let ranked: BTreeSet<_> = all.into_iter().map(|name| (distance(name), name)).collect();
    let &(least, _) = ranked.first()?;
    let near = ranked.iter().take_while(|(distance, _)| *distance <= least + 1);
    let near: Vec<_> = near.take(MAX_SUGGESTIONS).map(|&(_, name)| name).collect();
    let words = if near.len() == 1 { "name here is" } else { "names here are" };
    Some(format!("The nearest {words} {}.", printable(&list(&near, MAX_SUGGESTIONS))))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use stallscope_model::Pod;

    use super::*;

    fn known() -> Vec<Identity> {
        let container = |namespace, name, container: &str| {
            let path = format!("/pods/{namespace}-{name}");
            let pod = Identity::of_pod(&path, &Arc::new(Pod::guessed(namespace, name, "0-0")));
            pod.with_container(&format!("{path}/{container}"), "0123", container)
        };
        vec![
            container("shop", "api-0", "app"),
            container("shop", "api-1", "app"),
            container("shop", "db-0", "postgres"),
            container("test", "db-0", "app"),
            Identity::of_container("/docker/x", "0123456789abcdef", "docker", "cache"),
            "/system.slice/dbus.service".into(),
            "/system.slice/nginx.service/workers".into(),
            "/user.slice/user@0.service/dbus.service".into(),
        ]
    }

    fn found(selector: Selector) -> Result<Vec<String>, Miss> {
        let selector = resolve(&selector, &known())?;
        Ok(known().iter().filter(|name| selector.contains(name)).map(ToString::to_string).collect())
    }

    fn pod(name: &str) -> Selector {
        Selector::Pod(name.parse().unwrap())
    }

    #[test]
    fn a_short_name_will_do_where_it_can_mean_only_one_thing() {
        for (selector, expected) in [
            (pod("api-0"), &["shop/api-0/app"][..]),
            (pod("shop/api"), &["shop/api-0/app", "shop/api-1/app"]),
            (Selector::Container("postgres".into()), &["shop/db-0/postgres"]),
            (Selector::Container("api-1/app".into()), &["shop/api-1/app"]),
            (Selector::Container("cache".into()), &["docker:cache"]),
            (Selector::Container("0123456789ab".into()), &["docker:cache"]),
            (Selector::Unit("nginx".into()), &["/system.slice/nginx.service/workers"]),
            (Selector::Unit("dbus.service".into()), &["/system.slice/dbus.service"]),
        ] {
            assert_eq!(found(selector).unwrap(), expected);
        }
    }

    #[test]
    fn a_name_with_several_meanings_is_refused_with_them() {
        for selector in [pod("db-0"), pod("db"), Selector::Container("app".into())] {
            let Err(Miss::Ambiguous(message)) = found(selector) else { panic!() };
            assert!(message.contains("shop/") && message.contains("test/db"), "{message}");
        }
    }

    #[test]
    fn a_name_with_none_gets_the_nearest() {
        for (selector, expected) in [
            (pod("apj-0"), "names here are shop/api-0 and shop/api-1"),
            (Selector::Unit("ngnix".into()), "name here is nginx.service"),
            (
                Selector::Cgroup("nginx".parse().unwrap()),
                "name here is /system.slice/nginx.service",
            ),
        ] {
            assert_eq!(
                found(selector),
                Err(Miss::Unknown(Some(format!("The nearest {expected}."))))
            );
        }
    }
}
