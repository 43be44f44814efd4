//! Processes and files that come, change and go.

use std::{fs, os::unix::fs::MetadataExt, process::Command};

use nix::sys::stat::{major, minor};
use stallscope_collectors::platform::Host;
use stallscope_model::Mount;

use crate::support::{
    PLAIN, Program, Service, Site, TIMEOUT, descriptors, eventually, functions, is_alive,
};

crate::tests![
    an_exited_process_is_named_and_then_let_go [],
    a_deleted_program_is_named_with_or_without_map_files ["setpriv"],
    a_library_is_named_when_loaded_later_and_deleted [],
    a_reused_pid_gives_no_names [],
    exec_never_lends_one_program_the_names_of_another [],
    a_process_is_named_after_its_first_thread_has_ended [],
    a_container_has_its_own_files_and_mounts ["unshare"],
];

fn an_exited_process_is_named_and_then_let_go() {
    let (site, service) = (Site::new(), Service::new());
    site.cc("program.c -o program").cc("plugin.c -shared -fPIC -o plugin.so");
    let mut program = site.start("./program");
    let in_plugin = program.sample("load ./plugin.so");
    service.expect(&program.sample("plain"), &PLAIN);
    drop(program);
    site.run("rm program plugin.so");
    service.expect(&in_plugin, &["plugin_inner", "plugin", "main"]);

    let (helper, directory) = (service.workload_helpers()[0], site.path(""));
    let is_pinned = || {
        let maps = fs::read_to_string(format!("/proc/{helper}/maps")).unwrap();
        maps.contains(directory.to_str().unwrap())
            || descriptors(helper).iter().any(|path| path.starts_with(&directory))
    };
    assert!(is_pinned());
    eventually("the files are closed", || !is_pinned());
}

fn a_deleted_program_is_named_with_or_without_map_files() {
    let site = Site::new();
    let mut program = site.cc("program.c -o program").start("./program");
    let (sample, in_libc) = (program.sample("plain"), program.sample("wrapper"));
    site.run("rm program");
    site.cc("program.c -DINNER=wrong -o program");
    Service::new().expect(&sample, &PLAIN);

    let wrapper = ["setpriv", "--bounding-set=-all,+sys_ptrace,+dac_read_search,+syslog"];
    let service = Service::with(&Host::default(), true, &wrapper);
    service.expect(&sample, &PLAIN);
    assert!(functions(&service.name(&in_libc))[0].ends_with("getppid"));
}

fn a_library_is_named_when_loaded_later_and_deleted() {
    let (site, service) = (Site::new(), Service::new());
    site.cc("program.c -o program").cc("plugin.c -shared -fPIC -o plugin.so");
    let mut program = site.start("./program");
    service.expect(&program.sample("plain"), &PLAIN);
    let sample = program.sample("load ./plugin.so");
    site.run("rm plugin.so");
    assert!(!service.expect(&sample, &["plugin_inner", "plugin", "main"]).is_incomplete);
}

fn a_reused_pid_gives_no_names() {
    let (site, service) = (Site::new(), Service::new());
    let mut program = site.cc("program.c -o program").start("./program");
    let mut sample = program.sample("plain");
    service.expect(&sample, &PLAIN);
    // An earlier owner of the PID.
    sample.process.start /= 2;
    assert!(service.expect(&sample, &["[unknown]"]).is_incomplete);
}

fn exec_never_lends_one_program_the_names_of_another() {
    let (site, service) = (Site::new(), Service::new());
    // At fixed addresses, each program's stacks fall within the other's code.
    site.cc("program.c -no-pie -o first").cc("program.c -no-pie -O1 -DINNER=later -o second");
    let mut program = site.start("./first");
    let (before, held_back) = (program.sample("plain"), program.sample("thread"));
    service.expect(&before, &PLAIN);
    program.tell("exec ./second");
    // The first program may read ahead, and what it has read is lost.
    let exe = format!("/proc/{}/exe", program.pid());
    eventually("it runs the second", || fs::read_link(&exe).unwrap().ends_with("second"));
    let mut after = program.sample("plain");
    after.process.execs += 1;
    service.expect(&after, &["later", "f", "main"]);
    service.expect(&held_back, &["inner", "f", "worker"]);

    // This one never saw the first program.
    assert_eq!(functions(&Service::new().name(&before)), ["[unknown]"]);
}

fn a_process_is_named_after_its_first_thread_has_ended() {
    let site = Site::new();
    let mut program = site.cc("program.c -o program").start("./program");
    let sample = program.sample("orphan");
    eventually("the first thread ends", || !is_alive(program.pid()));
    Service::new().expect(&sample, &["inner", "f", "survivor"]);
}

fn a_container_has_its_own_files_and_mounts() {
    let (site, service) = (Site::new(), Service::new());
    site.cc("program.c -o program");
    let private = site.path("a b");
    fs::create_dir(&private).unwrap();
    let script = r#"mount -t tmpfs scratch "$0" && cp program "$0" && exec "$0/program""#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", script]).arg(&private).current_dir(site.path(""));
    let mut program = Program::start(command);
    service.expect(&program.sample("plain"), &PLAIN);

    let mount = |pid, path: &str| {
        let device = fs::metadata(path).unwrap().dev();
        let slot = service.symbols.mount(pid, (major(device) << 20 | minor(device)) as u32);
        service.symbols.settle(TIMEOUT);
        slot.get().map(|found| found.mount.clone())
    };
    let path = private.display().to_string();
    let inside = format!("/proc/{}/root{path}", program.pid());
    let expected = Mount { path, file_system: "tmpfs".into(), source: "scratch".into() };
    assert_eq!(mount(program.pid(), &inside), Some(expected));
    assert_eq!(mount(std::process::id(), &inside), None);
    assert_eq!(mount(u32::MAX, "/proc").unwrap().file_system, "proc");
}
