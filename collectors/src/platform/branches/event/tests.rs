use std::{collections::BTreeMap, process::Command};

use super::*;
use crate::platform::{capability::Machine, skip};

fn on(machine: &Machine, cpu: u32, filter: &str) -> Option<Attributes> {
    let pmu = Pmu::all(&machine.host()).into_iter().find(|pmu| pmu.records_on(cpu))?;
    Some(sampling(Some(&pmu), filter.parse().unwrap(), 499))
}

/// The first event that `perf record` tries to open, by field. Fields that are 0 aren't printed.
fn asked_by_perf(flags: &str) -> Option<BTreeMap<String, String>> {
    let folder = tempfile::tempdir().unwrap();
    let line = format!("record -vv -N -B --no-bpf-event -o data {flags} true");
    let output = Command::new("perf").args(line.split(' ')).current_dir(&folder).output();
    let Ok(output) = output else { return skip("perf is not installed") };
    let log = String::from_utf8_lossy(&output.stderr);
    let mut events = log.split("perf_event_attr:\n").skip(1);
    let Some(event) = events.find(|event| event.contains("branch_sample_type")) else {
        return skip(&format!("perf asked for no branch records:\n{log}"));
    };
    let fields = event.lines().take_while(|line| line.starts_with(' ')).map(|line| {
        let line = line.replace("{ sample_period, sample_freq }", "rate");
        let mut words = line.split_whitespace().map(String::from);
        (words.next().unwrap(), words.next().unwrap())
    });
    Some(fields.collect())
}

#[test]
fn the_event_is_the_one_that_perf_record_asks_for() {
    #[rustfmt::skip]
    let cases = [
        (Machine::intel(), "any", "-e cycles -F 499 -b"),
        (Machine::intel(), "u", "-e cycles:u -F 499 -j any,u"),
        (Machine::zen4(), "cond,k", "-e cycles:k -F 499 -j cond,k"),
        (Machine::zen4(), "any_call,any_ret", "-e cycles -F 499 -j any_call,any_ret"),
        (Machine::intel(), "call,ind_call,ind_jmp", "-e cycles -F 499 -j call,ind_call,ind_jmp"),
        (Machine::zen3(), "any", "-e rc4 -c 1002004 -b"),
    ];
    // As <linux/perf_event.h> numbers them, and perf prints them.
    #[rustfmt::skip]
    const BITS: [&str; 14] = [
        "USER", "KERNEL", "HV", "ANY", "ANY_CALL", "ANY_RETURN", "IND_CALL", "ABORT_TX", "IN_TX",
        "NO_TX", "COND", "CALL_STACK", "IND_JUMP", "CALL",
    ];
    for (machine, filter, flags) in cases {
        let Some(perf) = asked_by_perf(flags) else { return };
        let number = |field: &str| match perf.get(field) {
            None => 0,
            Some(text) => match text.strip_prefix("0x") {
                Some(hex) => u64::from_str_radix(hex, 16).unwrap(),
                None => text.parse().unwrap(),
            },
        };
        let ours = on(&machine, 0, filter).unwrap();
        // On a hybrid machine, perf names one of its PMUs.
        assert_eq!(ours.config, number("config") & u64::from(u32::MAX), "{flags}");
        for (field, value) in [
            ("type", ours.type_.into()),
            ("rate", ours.sample_freq),
            ("freq", ours.freq()),
            ("precise_ip", ours.precise_ip()),
            ("exclude_user", ours.exclude_user()),
            ("exclude_kernel", ours.exclude_kernel()),
            ("exclude_hv", ours.exclude_hv()),
        ] {
            assert_eq!(value, number(field), "{field} for {flags}");
        }
        let bit = |name| 1 << BITS.iter().position(|known| *known == name).unwrap();
        assert_eq!(
            ours.branch_sample_type,
            perf["branch_sample_type"].split('|').map(bit).sum::<u64>()
        );
        assert!(perf["sample_type"].contains("BRANCH_STACK") && ours.sample_type == 1 << 11);
    }
}

#[test]
fn each_cpu_of_a_hybrid_machine_gets_the_cycles_of_its_own_pmu() {
    let config = |machine, cpu| on(machine, cpu, "any").map(|event| (event.type_, event.config));
    let (hybrid, arm) = (Machine::hybrid(), Machine::arm());
    assert_eq!(config(&hybrid, 7), Some((0, 0x4_0000_0000)));
    assert_eq!(config(&hybrid, 8), Some((0, 0xa_0000_0000)));
    assert_eq!(config(&arm, 4), Some((0, 0x9_0000_0000)));
    assert_eq!(config(&arm, 3), None);
}

#[test]
fn a_denial_names_what_would_lift_it() {
    assert!(denial(3, true, false).cause.ends_with("is 3, and the agent lacks CAP_SYS_ADMIN"));
    assert!(denial(2, false, false).cause.ends_with("is 2, and the agent lacks CAP_PERFMON"));
    assert!(denial(2, true, true).remedy.contains("seccomp"));
}
