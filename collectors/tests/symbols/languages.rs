//! Where names come from, and when a stack counts as complete.

use std::{
    fs,
    io::Write,
    os::unix::fs::{chown, symlink},
};

use crate::support::{PLAIN, Sample, Service, Site, functions, process};

crate::tests![
    c_stacks_are_named_and_complete [],
    cpp_is_demangled ["c++"],
    rust_is_demangled_without_hashes ["rustc"],
    go_is_named_even_when_stripped ["go", "strip"],
    a_function_without_a_frame_pointer_makes_a_stack_incomplete [],
    cut_stacks_and_false_addresses_are_incomplete [],
    long_names_are_cut [],
    stripped_code_is_named_by_file_and_offset ["nm"],
    a_debug_link_is_followed_only_to_the_right_file ["objcopy"],
    a_build_id_is_looked_up_within_the_root ["objcopy"],
    compressed_symbols_are_read ["objcopy", "xz"],
    a_perf_map_is_read_in_the_container_as_it_grows ["unshare"],
];

fn c_stacks_are_named_and_complete() {
    let (site, service) = (Site::new(), Service::new());
    for flags in ["-pie -fPIE", "-no-pie", "-static -DSTATIC", "-fno-asynchronous-unwind-tables"] {
        let mut program = site.cc(&format!("program.c -o program {flags}")).start("./program");
        assert!(!service.expect(&program.sample("plain"), &PLAIN).is_incomplete, "{flags}");
        let frames = service.expect(&program.sample("thread"), &["inner", "f", "worker"]);
        assert!(!frames.is_incomplete, "{flags}: {frames:?}");
    }
    assert_eq!(service.symbols.take_dropped(), []);
    assert_eq!(service.symbols.limitation(), None);
}

fn cpp_is_demangled() {
    let site = Site::new();
    site.run("c++ -fno-omit-frame-pointer program.cpp -o program");
    Service::new().expect(&site.start("./program").sample(""), &["shop::Queue<long>::pop", "main"]);
}

fn rust_is_demangled_without_hashes() {
    let (site, service) = (Site::new(), Service::new());
    site.run("rustc --edition 2024 -Cforce-frame-pointers program.rs");
    let frames = service.name(&site.start("./program").sample(""));
    // The newer of Rust's two manglings puts the type in angle brackets.
    let names = functions(&frames).join(" ").replace(['<', '>'], "");
    assert_eq!(names, "program::Queue::pop program::consume");
}

fn go_is_named_even_when_stripped() {
    let (site, service) = (Site::new(), Service::new());
    let external = "-ldflags=-linkmode=external";
    for flags in ["", "-buildmode=pie", external, &format!("{external} -buildmode=pie")] {
        site.run(&format!("go build -o program {flags} program.go"));
        site.run("strip program");
        let expected = ["main.(*queue).pop", "main.main", "runtime.main", "runtime.goexit"];
        let frames = service.name(&site.start("./program").sample(""));
        assert_eq!(functions(&frames), expected, "{flags}");
        assert!(!frames.is_incomplete, "{flags}");
    }
}

fn a_function_without_a_frame_pointer_makes_a_stack_incomplete() {
    let (site, service) = (Site::new(), Service::new());
    for flags in ["", "-fno-asynchronous-unwind-tables"] {
        let mut program = site.cc(&format!("program.c -o program {flags}")).start("./program");
        let frames = service.expect(&program.sample("frameless"), &["inner", "frameless"]);
        assert!(frames.is_incomplete, "{flags}");

        // In a system-call wrapper, the frame pointer is still that of its caller.
        let mut sample = program.sample("plain");
        sample.addresses[0] = program.sample("wrapper").addresses[0];
        let frames = service.name(&sample);
        assert!(functions(&frames)[0].ends_with("getppid") && frames.is_incomplete, "{frames:?}");
    }
}

fn cut_stacks_and_false_addresses_are_incomplete() {
    let (site, service) = (Site::new(), Service::new());
    let mut program = site.cc("program.c -o program").start("./program");
    assert!(service.expect(&program.sample("deep"), &["recurse"; 96]).is_incomplete);

    let whole = program.sample("plain");
    let short = Sample { addresses: whole.addresses[..2].into(), ..whole };
    assert!(service.expect(&short, &PLAIN[..2]).is_incomplete);
    for false_address in [0, 0x1234, 0xffff_ffff_8100_0000, u64::MAX, whole.addresses[1] + 1] {
        let mut sample = whole.clone();
        sample.addresses.insert(1, false_address);
        assert!(service.expect(&sample, &PLAIN).is_incomplete);
    }
}

fn long_names_are_cut() {
    let site = Site::new();
    site.cc(&format!("program.c -o program -DINNER={}", "x".repeat(5000)));
    let expected = "x".repeat(253) + "...";
    Service::new().expect(&site.start("./program").sample("plain"), &[&expected, "f"]);
}

fn stripped_code_is_named_by_file_and_offset() {
    let site = Site::new();
    site.cc("program.c -pie -fPIE -o full").cc("program.c -pie -fPIE -s -o bare");
    let frames = Service::new().name(&site.start("./bare").sample("plain"));
    let hex = |text: &str| u64::from_str_radix(text, 16).unwrap();
    let offset = hex(functions(&frames)[0].strip_prefix("[bare+0x").unwrap().trim_end_matches(']'));
    let listing = site.run("nm -S full");
    let inner = listing.lines().find_map(|line| line.strip_suffix(" T inner")).unwrap();
    let (start, size) = inner.split_once(' ').unwrap();
    assert!((hex(start)..hex(start) + hex(size)).contains(&offset));
}

fn a_debug_link_is_followed_only_to_the_right_file() {
    let site = Site::new();
    site.cc("program.c -Wl,--build-id=none -o program");
    site.cc("program.c -Wl,--build-id=none -DINNER=wrong -o other");
    site.run("objcopy --only-keep-debug program program.debug");
    site.run("objcopy --strip-all --add-gnu-debuglink=program.debug program");
    let mut program = site.start("./program");
    let sample = program.sample("plain");
    Service::new().expect(&sample, &PLAIN);

    site.run("objcopy --only-keep-debug other program.debug");
    assert!(functions(&Service::new().name(&sample))[0].starts_with("[program+"));
    fs::remove_file(site.path("program.debug")).unwrap();
    site.run("mkfifo program.debug");
    assert!(functions(&Service::new().name(&sample))[0].starts_with("[program+"));
}

fn a_build_id_is_looked_up_within_the_root() {
    let site = Site::new();
    site.cc("program.c -Wl,--build-id=0xabcdef0123456789 -o program");
    site.run("objcopy --only-keep-debug program outside");
    site.run("objcopy --strip-all program");
    site.run("mkdir -p root/usr/lib/debug/.build-id/ab");
    let mut program = site.start("./program");
    program.tell("chroot root");
    let sample = program.sample("plain");

    let link = site.path("root/usr/lib/debug/.build-id/ab/cdef0123456789.debug");
    for target in [site.path("outside"), "../../../../../../outside".into()] {
        symlink(target, &link).unwrap();
        assert!(functions(&Service::new().name(&sample))[0].starts_with("[program+"));
        fs::remove_file(&link).unwrap();
    }
    site.run("cp outside root/inside");
    symlink("/inside", &link).unwrap();
    Service::new().expect(&sample, &PLAIN);
}

/// As Fedora and RHEL ship them.
fn compressed_symbols_are_read() {
    let site = Site::new();
    site.cc("program.c -Wl,--build-id=none -o program");
    site.run("objcopy --only-keep-debug program symbols");
    site.run("xz symbols");
    site.run("objcopy --strip-all --add-section .gnu_debugdata=symbols.xz program");
    Service::new().expect(&site.start("./program").sample("plain"), &PLAIN);
}

fn a_perf_map_is_read_in_the_container_as_it_grows() {
    let (site, service) = (Site::new(), Service::new());
    site.cc("program.c -o program").run("mkdir -p root/tmp");
    let mut program = site.start("unshare --pid --kill-child ./program");
    program.tell("chroot root");
    let code = program.sample("generate").addresses[0];
    let mut all = procfs::process::all_processes().unwrap().filter_map(|p| p.ok()?.stat().ok());
    let pid = all.find(|stat| stat.ppid.cast_unsigned() == program.pid()).unwrap().pid;
    let at =
        |offset| Sample { process: process(pid.cast_unsigned()), addresses: vec![code + offset] };
    service.expect(&at(1), &["[unknown]"]);

    let path = site.path("root/tmp/perf-1.map");
    let mut map = fs::File::create(&path).unwrap();
    write!(map, "nonsense\n{code:x} 10 JS:first file.js:1\n{:x} 10 sec", code + 16).unwrap();
    service.expect(&at(2), &["JS:first file.js:1"]);
    service.expect(&at(17), &["[unknown]"]);
    write!(map, "ond\n{code:#x} 0x8 recompiled\n").unwrap();
    service.expect(&at(18), &["second"]);
    service.expect(&at(3), &["recompiled"]);
    fs::write(&path, format!("{code:x} 100 afresh\n").repeat(20)).unwrap();
    service.expect(&at(19), &["afresh"]);

    chown(&path, Some(12345), None).unwrap();
    Service::new().expect(&at(4), &["[unknown]"]);
}
