//! The daemon and the doctor.

use std::fs;

use crate::support::*;

const ATTEMPTS: &str = "balance_attempts";

#[test]
fn every_version_gives_the_kernel_s_totals_under_the_same_names() {
    for version in [15, 16, 17] {
        let machine = Machine::new(&four_cpus(version, 1));
        let agent = machine.start(&[]);
        for periods in [1, 3] {
            machine.write(SCHEDSTAT, four_cpus(version, periods));
            let scrape = agent.scrape("running");
            let imbalance = match version {
                17 => ("balance_imbalance", "domain=MC,idle=busy,kind=task", 52.0),
                _ => ("balance_imbalance", "domain=MC,idle=busy,kind=mixed", 200.0),
            };
            let expected = [
                ("running_seconds", "cpu=3", 2.0),
                ("waiting_seconds", "cpu=3", 0.5),
                ("timeslices", "cpu=3", 150.0),
                ("yields", "cpu=3", 1.0),
                ("schedule_calls", "cpu=3", 200.0),
                ("idle_switches", "cpu=3", 50.0),
                ("wakeups", "cpu=3", 80.0),
                ("local_wakeups", "cpu=3", 60.0),
                (ATTEMPTS, "domain=SMT,idle=busy", 400.0),
                ("balance_unneeded", "domain=MC,idle=idle", 3976.0),
                ("balance_failures", "domain=MC,idle=newidle", 8.0),
                imbalance,
                ("balance_pulled_tasks", "domain=MC,idle=busy", 32.0),
                ("balance_pulled_hot_tasks", "domain=MC,idle=busy", 4.0),
                ("balance_no_busier_queue", "domain=MC,idle=busy", 12.0),
                ("balance_no_busier_group", "domain=MC,idle=busy", 16.0),
                ("active_balance_attempts", "domain=MC", 28.0),
                ("active_balance_failures", "domain=MC", 8.0),
                ("active_balance_pushed_tasks", "domain=MC", 20.0),
                ("remote_wakeups", "domain=MC", 80.0),
                ("affine_wakeups", "domain=MC", 36.0),
            ];
            assert_eq!(scrape.families(), expected.len());
            for (name, labels, step) in expected {
                assert_eq!(
                    scrape.get(name, labels),
                    Some(step * periods as f64),
                    "{version} {name}"
                );
            }
        }
    }
}

#[test]
fn a_wrap_adds_what_was_counted_and_so_does_a_rebuild() {
    let file = |attempts: u64, n| {
        four_cpus(17, n).replace(&format!("MC f {}", 100 * n), &format!("MC f {attempts}"))
    };
    let machine = Machine::new(&file(4_294_967_290, 5));
    let agent = machine.start(&["per_cpu_domains"]);
    let attempts = || agent.scrape("running").get(ATTEMPTS, "cpu=2,domain=MC,idle=busy");
    assert_eq!(attempts(), Some(4_294_967_290.0));
    machine.write(SCHEDSTAT, file(4_294_967_295, 6));
    assert_eq!(attempts(), Some(4_294_967_295.0));
    machine.write(SCHEDSTAT, file(4_000, 7));
    assert_eq!(attempts(), Some(4_294_971_296.0));
    machine.write(SCHEDSTAT, file(100, 1));
    assert_eq!(attempts(), Some(4_294_971_396.0));
}

#[test]
fn a_level_keeps_its_name_while_a_cpu_is_offline() {
    for version in [15, 17] {
        let machine = Machine::new(&four_cpus(version, 5));
        let agent = machine.start(&[]);
        let busy = || {
            let scrape = agent.scrape("running");
            let level = |name| scrape.get(ATTEMPTS, &format!("domain={name},idle=busy")).unwrap();
            [level("SMT"), level("MC"), scrape.get("wakeups", "cpu=1").unwrap()]
        };
        assert_eq!(busy(), [2000.0, 2000.0, 400.0]);
        let lone = cpu(0, 6) + &domain(version, 0, "MC", "d", 1);
        let paired = |id| {
            cpu(id, 6) + &domain(version, 0, "SMT", "c", 1) + &domain(version, 1, "MC", "d", 1)
        };
        machine.write(SCHEDSTAT, header(version, 6) + &lone + &paired(2) + &paired(3));
        assert_eq!(busy(), [2200.0, 2300.0, 400.0]);
        // The domains are new again, but the CPU's own counters go on.
        machine.write(SCHEDSTAT, four_cpus(version, 7));
        assert_eq!(busy(), [5000.0, 5100.0, 560.0]);
    }
}

#[test]
fn numa_levels_are_named_by_distance_even_where_a_cpu_lacks_the_nearer() {
    for version in [16, 17] {
        let near = |id| {
            cpu(id, 1) + &domain(version, 0, "NUMA", "3", 1) + &domain(version, 1, "NUMA", "7", 1)
        };
        let far = cpu(2, 1) + &domain(version, 0, "NUMA", "7", 1);
        let machine = Machine::new(&(header(version, 1) + &near(0) + &near(1) + &far));
        for (node, distances) in ["10 12 32", "12 10 32", "32 32 10"].iter().enumerate() {
            let folder = format!("sys/devices/system/node/node{node}");
            machine.write(&format!("{folder}/cpumap"), (1 << node).to_string());
            machine.write(&format!("{folder}/distance"), distances);
        }
        let scrape = machine.start(&[]).scrape("running");
        assert_eq!(scrape.get(ATTEMPTS, "domain=NUMA,idle=busy"), Some(200.0));
        assert_eq!(scrape.get(ATTEMPTS, "domain=NUMA-2,idle=busy"), Some(300.0));
    }
}

#[test]
fn without_sysfs_old_versions_name_levels_by_size() {
    let machine = Machine::new(&four_cpus(15, 1));
    fs::remove_dir_all(machine.path("sys")).unwrap();
    let agent = machine.start(&[]);
    assert_eq!(agent.scrape("degraded").get(ATTEMPTS, "domain=SPAN4,idle=busy"), Some(400.0));
    assert_has(&agent.log(), "host.sysfs");
}

#[test]
fn frozen_counters_are_absent_and_then_go_on() {
    let machine = Machine::new(&four_cpus(16, 1));
    let agent = machine.start(&[]);
    for _ in 0..2 {
        assert_eq!(agent.scrape("running").get("wakeups", "cpu=0"), Some(80.0));
        machine.write(SYSCTL, "0\n");
        let scrape = agent.scrape("degraded");
        assert_eq!((scrape.families(), scrape.get("timeslices", "cpu=0")), (3, Some(150.0)));
        machine.write(SYSCTL, "1\n");
    }
    assert_has(&agent.log(), "kernel.sched_schedstats is 0");
}

#[test]
fn the_sysctl_changes_only_on_request_and_is_put_back() {
    for (keys, before, state, during) in [
        (&[][..], "0\n", "degraded", "0\n"),
        (&["enable_sysctl"], "0\n", "running", "1\n"),
        (&["enable_sysctl"], "1\n", "running", "1\n"),
    ] {
        let machine = Machine::new(&four_cpus(17, 1));
        machine.write(SYSCTL, before);
        let mut agent = machine.start(keys);
        agent.scrape(state);
        assert_eq!(machine.read(SYSCTL), during);
        terminate(&mut agent.child);
        assert_eq!(machine.read(SYSCTL), before);
    }
}

#[test]
fn the_doctor_never_writes_the_sysctl() {
    let machine = Machine::new(&four_cpus(17, 1));
    // Any write would overwrite the blank.
    machine.write(SYSCTL, " 0");
    let mut doctor = machine.stallscope(&["doctor", "--require", "schedstat"]);
    let output =
        doctor.env("STALLSCOPE_COLLECTORS__SCHEDSTAT__ENABLE_SYSCTL", "true").output().unwrap();
    assert_has(&String::from_utf8_lossy(&output.stdout), "schedstat: works");
    assert_eq!(machine.read(SYSCTL), " 0");
}

#[test]
fn an_unknown_version_keeps_three_counters() {
    let machine = Machine::new(&four_cpus(18, 1).replace(" 150\n", " 150 77\nnews 1\n"));
    let agent = machine.start(&[]);
    let scrape = agent.scrape("degraded");
    assert_eq!((scrape.families(), scrape.get("waiting_seconds", "cpu=2")), (3, Some(0.5)));
    assert_has(&agent.log(), "version 18");
}

#[test]
fn a_garbled_file_fails_the_collector_until_it_mends() {
    let machine = Machine::new(&four_cpus(17, 1));
    let agent = machine.start(&[]);
    machine.write(SCHEDSTAT, four_cpus(17, 1).replace("cpu1 1", "cpu1 x"));
    assert_eq!(agent.scrape("failed").families(), 0);
    assert_has(&agent.log(), "line 6");
    machine.write(SCHEDSTAT, four_cpus(17, 2));
    wait_until(|| {
        // A scrape asks a failed collector again, but doesn't wait for it.
        agent.scrape_in_any_state().get("wakeups", "cpu=1") == Some(160.0)
    });
}

#[test]
fn without_the_file_it_says_so_once_and_pressure_is_still_there() {
    let machine = Machine::new("");
    fs::remove_file(machine.path(SCHEDSTAT)).unwrap();
    let line = |kind, total| format!("{kind} avg10=0.00 avg60=0.00 avg300=0.00 total={total}\n");
    for resource in ["cpu", "io", "memory"] {
        let text = line("some", 2_500_000) + &line("full", 250_000);
        machine.write(&format!("proc/pressure/{resource}"), text);
    }
    let agent = machine.start(&[]);
    agent.scrape("unsupported");
    let scrape = agent.scrape("unsupported");
    assert_eq!((scrape.families(), agent.log().matches("CONFIG_SCHEDSTATS").count()), (0, 1));
    let prefix = "stallscope_pressure_seconds_total";
    let mut found: Vec<_> = scrape.0.lines().filter_map(|line| line.strip_prefix(prefix)).collect();
    found.sort_unstable();
    let expected = [
        r#"{resource="cpu",kind="some"} 2.5"#,
        r#"{resource="io",kind="full"} 0.25"#,
        r#"{resource="io",kind="some"} 2.5"#,
        r#"{resource="memory",kind="full"} 0.25"#,
        r#"{resource="memory",kind="some"} 2.5"#,
    ];
    assert_eq!(found, expected);
}
