//! Kernel stacks.

use std::{fs, sync::Arc};

use stallscope_collectors::platform::Host;

use crate::support::{Service, Site, eventually, functions, kernel_address, process, stop};

crate::tests![
    kernel_frames_come_first_and_equal_stacks_are_shared [],
    kernel_names_do_not_wait_for_a_hung_helper [],
    a_module_is_named_when_loaded_later [],
    hidden_addresses_are_a_shortfall [],
];

const CORE: &str = "\
ffffffff81000000 T _stext
ffffffff81000100 T ends_with_call
ffffffff81000200 t next
ffffffff81000300 T _etext
";

fn with_kernel(site: &Site, kallsyms: &str, kptr_restrict: &str) -> Service {
    site.run("mkdir -p sys/kernel");
    fs::write(site.path("kallsyms"), kallsyms).unwrap();
    fs::write(site.path("sys/kernel/kptr_restrict"), kptr_restrict).unwrap();
    Service::with(&Host { procfs: site.path(""), ..Host::default() }, true, &[])
}

fn kernel_frames_come_first_and_equal_stacks_are_shared() {
    let (site, service) = (Site::new(), Service::new());
    let mut program = site.cc("program.c -o program").start("./program");
    let sample = program.sample("plain");
    let kernel = ["schedule", "vfs_read"].map(kernel_address);
    let frames = service.frames(Some(sample.process), &kernel, &sample.addresses[..1]);
    let found: Vec<_> = frames.frames.iter().map(|at| (&*at.function, at.is_kernel)).collect();
    assert_eq!(found, [("schedule", true), ("vfs_read", true), ("inner", false)]);

    let stack = |process| service.symbols.stack(process, &kernel, &[]);
    assert!(Arc::ptr_eq(&stack(None), &stack(Some(sample.process))));
}

fn kernel_names_do_not_wait_for_a_hung_helper() {
    let (service, schedule) = (Service::new(), kernel_address("schedule"));
    let own = Some(process(std::process::id()));
    stop(service.workload_helpers()[0]);
    let waiting = service.symbols.stack(own, &[schedule], &[1]);
    let stuck = service.symbols.stack(own, &[schedule], &[]);
    eventually("the kernel stack is named", || stuck.frames().is_some());
    assert_eq!(waiting.frames(), None);
    assert_eq!(functions(stuck.frames().unwrap()), ["schedule"]);
}

fn a_module_is_named_when_loaded_later() {
    let site = Site::new();
    let service = with_kernel(&site, CORE, "1");
    let frames = service.frames(None, &[0xffff_ffff_8100_0200; 2], &[]);
    assert_eq!(functions(&frames), ["next", "ends_with_call"]);
    let frames = service.frames(None, &[0xffff_ffff_c000_0010, 0xffff_ffff_8100_0310], &[]);
    assert_eq!(functions(&frames), ["[unknown]"]);

    fs::write(site.path("kallsyms"), format!("{CORE}ffffffffc0000000 t nfs_wait\t[nfs]\n"))
        .unwrap();
    fs::write(site.path("modules"), "nfs 4096 0 - Live 0xffffffffc0000000\n").unwrap();
    assert_eq!(functions(&service.frames(None, &[0xffff_ffff_c000_0020], &[])), ["nfs_wait"]);
}

fn hidden_addresses_are_a_shortfall() {
    let site = Site::new();
    let service = with_kernel(&site, "0000000000000000 T schedule\n", "2");
    assert!(service.symbols.limitation().unwrap().cause.contains("kptr_restrict"));
    let frames = service.frames(None, &[0xffff_ffff_8100_0200, 16], &[]);
    assert_eq!(functions(&frames), ["[unknown]"]);
}
