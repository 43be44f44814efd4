//! Helpers that hang, crash or can't start, and what they are allowed.

use std::{env, fs, io, process, process::Command, thread};

use caps::{CapSet, Capability};
use stallscope_collectors::platform::Host;

use crate::support::{
    PLAIN, Program, Service, Site, TIMEOUT, descriptors, eventually, functions, is_alive,
    kernel_address, status, stop,
};

crate::tests![
    stuck_helpers_are_bounded_and_the_service_recovers ["/dev/fuse"],
    a_hung_file_is_avoided_and_others_are_served ["/dev/fuse"],
    a_crash_loses_one_request ["/dev/fuse"],
    a_full_queue_loses_names_but_no_stack [],
    a_malformed_file_is_named_by_offset [],
    a_helper_that_cannot_start_is_a_shortfall [],
    helpers_are_confined [],
    helpers_die_with_the_agent [],
    no_workload_is_read_without_the_wish_or_the_privilege [],
];

fn fuse_site() -> Site {
    let site = Site::new();
    site.cc("program.c -o program").cc("fuse.c -o fuse").run("mkdir mount");
    site
}

fn stuck_helpers_are_bounded_and_the_service_recovers() {
    let (site, service) = (fuse_site(), Service::new());
    let mut hung: Vec<_> = (0..10).map(|_| site.start("./fuse hang program mount")).collect();
    for program in &mut hung {
        service.expect(&program.sample("plain"), &["[unknown]"]);
    }
    assert_eq!(service.workload_helpers().len(), 8);
    assert_eq!(service.symbols.take_dropped(), [("no_helper", 2), ("timeout", 8)]);
    assert!(service.symbols.limitation().unwrap().cause.contains("stuck"));

    let mut healthy = site.start("./program");
    let sample = healthy.sample("plain");
    service.expect(&sample, &["[unknown]"]);
    drop(hung);
    eventually("names return", || functions(&service.name(&sample)).starts_with(&PLAIN));
    assert_eq!(service.symbols.limitation(), None);
}

fn a_hung_file_is_avoided_and_others_are_served() {
    let (site, service) = (fuse_site(), Service::new());
    let mut hung = site.start("./fuse hang program mount");
    let (sample, schedule) = (hung.sample("plain"), kernel_address("schedule"));
    let frames = service.frames(Some(sample.process), &[schedule], &sample.addresses);
    assert_eq!(functions(&frames), ["schedule", "[unknown]"]);
    assert!(frames.is_incomplete);

    assert!(functions(&service.name(&hung.sample("thread")))[0].starts_with("[remote+"));
    service.expect(&site.start("./program").sample("plain"), &PLAIN);
    assert_eq!(service.symbols.take_dropped(), [("timeout", 1)]);

    // This returns although one helper can't die yet.
    let helpers = service.helpers();
    drop(service);
    eventually("only the stuck one is left", || {
        helpers.iter().filter(|&&pid| is_alive(pid)).count() == 1
    });
    drop(hung);
    eventually("it ends", || !helpers.iter().any(|&pid| is_alive(pid)));
}

/// A mapped file that can't be read raises SIGBUS.
fn a_crash_loses_one_request() {
    let (site, service) = (fuse_site(), Service::new());
    let (mut broken, mut healthy) =
        (site.start("./fuse fail program mount"), site.start("./program"));
    let samples = [broken.sample("plain"), healthy.sample("plain"), broken.sample("thread")];
    let stacks = samples.map(|at| service.symbols.stack(Some(at.process), &[], &at.addresses));
    service.symbols.settle(TIMEOUT);
    let [lost, served, avoided] = stacks.each_ref().map(|stack| functions(stack.frames().unwrap()));
    assert_eq!(lost, ["[unknown]"]);
    assert_eq!(served[..3], PLAIN);
    assert!(avoided[0].starts_with("[remote+"));
    assert_eq!(service.symbols.take_dropped(), [("crash", 1)]);
}

fn a_full_queue_loses_names_but_no_stack() {
    let (service, schedule) = (Service::new(), kernel_address("schedule"));
    let own = crate::support::process(process::id());
    stop(service.workload_helpers()[0]);
    let ask = |address| service.symbols.stack(Some(own), &[], &[address]);
    let stacks: Vec<_> = (0..5000).map(ask).collect();
    assert_eq!(functions(&service.frames(Some(own), &[schedule], &[])), ["schedule"]);
    assert!(stacks.iter().all(|stack| functions(stack.frames().unwrap()) == ["[unknown]"]));
    let dropped = service.symbols.take_dropped();
    let reasons: Vec<_> = dropped.iter().map(|(reason, _)| *reason).collect();
    assert_eq!(reasons, ["avoided", "queue_full", "timeout"]);
    assert_eq!(dropped.iter().map(|(_, count)| count).sum::<u64>(), 5000);
}

fn a_malformed_file_is_named_by_offset() {
    let (site, service) = (Site::new(), Service::new());
    site.cc("program.c -o program");
    // The position of the section headers, which the loader ignores.
    site.run("dd if=program.c of=program bs=1 seek=40 count=8 conv=notrunc");
    let frames = service.name(&site.start("./program").sample("plain"));
    assert!(functions(&frames)[0].starts_with("[program+") && frames.is_incomplete, "{frames:?}");
}

fn a_helper_that_cannot_start_is_a_shortfall() {
    for (program, cause) in [("/no/such/helper", "/no/such/helper"), ("false", "ended")] {
        let service = Service::with(&Host::default(), true, &[program]);
        let frames = service.frames(Some(crate::support::process(process::id())), &[1], &[2]);
        assert_eq!(functions(&frames), ["[unknown]"; 2]);
        assert!(service.symbols.limitation().unwrap().cause.contains(cause));
        assert_eq!(service.symbols.take_dropped(), [("no_helper", 2)]);
    }
}

fn helpers_are_confined() {
    let service = Service::new();
    let mut held = Vec::new();
    for pid in service.helpers() {
        let status = status(pid);
        held.push(status.capprm);
        assert_eq!((status.nonewprivs, status.seccomp, status.capinh), (Some(1), Some(2), 0));
        let limits = procfs::process::Process::new(pid.cast_signed()).unwrap().limits().unwrap();
        assert!(matches!(limits.max_data_size.hard_limit, procfs::process::LimitValue::Value(_)));
        assert_eq!(fs::read(format!("/proc/{pid}/environ")).unwrap(), b"");
        let open = descriptors(pid);
        assert_eq!(open.len(), 3, "{open:?}");
        assert_eq!(open[2].to_str(), Some("/dev/null"));
        assert_ne!(open[1], fs::read_link("/proc/self/fd/1").unwrap());
    }
    held.sort_unstable();
    // SYSLOG; and DAC_READ_SEARCH, SYS_PTRACE and CHECKPOINT_RESTORE.
    assert_eq!(held, [1 << 34, 1 << 2 | 1 << 19 | 1 << 40]);
}

pub fn act_as_agent() -> ! {
    let service = Service::new();
    let helper = service.workload_helpers()[0];
    let children = fs::read_to_string("/proc/thread-self/children").unwrap_or_default();
    assert_eq!(children, "", "the caller's thread has children");
    println!("{helper}");
    let _ = io::stdin().read_line(&mut String::new());
    process::exit(0)
}

fn helpers_die_with_the_agent() {
    let (site, mut command) = (Site::new(), Command::new(env::current_exe().unwrap()));
    command.arg("--agent").env("TMPDIR", site.path(""));
    let mut agent = Program::start(command);
    let helper = agent.line().trim().parse().unwrap();
    // So that it can't notice the end of its input.
    stop(helper);
    drop(agent);
    eventually("the helper dies", || !is_alive(helper));
}

fn no_workload_is_read_without_the_wish_or_the_privilege() {
    let site = Site::new();
    let mut program = site.cc("program.c -o program").start("./program");
    let sample = program.sample("plain");
    let unwanted = Service::with(&Host::default(), false, &[]);
    assert_eq!(unwanted.symbols.limitation(), None);
    let unprivileged = thread::spawn(|| {
        caps::drop(None, CapSet::Effective, Capability::CAP_SYS_PTRACE).unwrap();
        Service::new()
    });
    let unprivileged = unprivileged.join().unwrap();
    assert!(unprivileged.symbols.limitation().unwrap().cause.contains("CAP_SYS_PTRACE"));
    for service in [unwanted, unprivileged] {
        let kernel = [kernel_address("schedule")];
        let frames = service.frames(Some(sample.process), &kernel, &sample.addresses);
        assert_eq!(functions(&frames), ["schedule"]);
        assert_eq!(service.workload_helpers(), [0; 0]);
    }
}
