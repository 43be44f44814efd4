//! Builds and drives the fixtures, and starts the service.

use std::{
    env, fs,
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
    sync::{Arc, LazyLock},
    thread,
    time::{Duration, Instant},
};

use nix::{sys::signal, time::ClockId, unistd::Pid};
use stallscope_collectors::platform::{
    Host,
    capability::Capabilities,
    symbols::{Process, Symbols},
};
use stallscope_model::Frames;
use tempfile::{NamedTempFile, TempDir};

pub const TIMEOUT: Duration = Duration::from_secs(40);
/// How the C fixture's `plain` stack begins.
pub const PLAIN: [&str; 3] = ["inner", "f", "main"];

/// Also looks beside Cargo, since `sudo` resets the search path.
pub fn tool(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let beside_cargo = Path::new(env!("CARGO")).with_file_name(name);
    let on_path = env::split_paths(&path).map(|directory| directory.join(name));
    [beside_cargo].into_iter().chain(on_path).find(|path| path.exists())
}

/// A directory in which fixtures are built.
pub struct Site(TempDir);

impl Site {
    pub fn new() -> Self {
        let site = Self(TempDir::new().unwrap());
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/symbols/fixtures");
        for source in fs::read_dir(sources).unwrap().map(Result::unwrap) {
            fs::copy(source.path(), site.0.path().join(source.file_name())).unwrap();
        }
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let program = words.next().unwrap();
        let is_own = program.starts_with("./");
        let mut command =
            Command::new(if is_own { self.path(program) } else { tool(program).unwrap() });
        command.args(words).current_dir(&self.0);
        command
    }

    pub fn run(&self, line: &str) -> String {
        let output = self.command(line).output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn cc(&self, arguments: &str) -> &Self {
        self.run(&format!("cc -fno-omit-frame-pointer -pthread {arguments} -ldl"));
        self
    }

    pub fn start(&self, line: &str) -> Program {
        Program::start(self.command(line))
    }
}

pub struct Program {
    child: Child,
    output: BufReader<ChildStdout>,
}

#[derive(Clone)]
pub struct Sample {
    pub process: Process,
    pub addresses: Vec<u64>,
}

impl Program {
    pub fn start(mut command: Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn tell(&mut self, command: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{command}").unwrap();
    }

    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line
    }

    pub fn sample(&mut self, command: &str) -> Sample {
        self.tell(command);
        let line = self.line();
        let mut words = line.split_whitespace();
        let pid = words.next().expect("the fixture has ended").parse().unwrap();
        let addresses = words.map(|word| u64::from_str_radix(word, 16).unwrap()).collect();
        Sample { process: process(pid), addresses }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Read once, so that a process always gets the same start.
static SUSPENDED: LazyLock<u64> = LazyLock::new(|| {
    let [boot, monotonic] = [ClockId::CLOCK_BOOTTIME, ClockId::CLOCK_MONOTONIC]
        .map(|clock| Duration::from(clock.now().unwrap()).as_nanos() as u64);
    boot.saturating_sub(monotonic)
});

/// As BPF would describe it, to within a clock tick.
pub fn process(pid: u32) -> Process {
    let ticks = procfs::process::Process::new(pid.cast_signed()).unwrap().stat().unwrap().starttime;
    let tick = 1_000_000_000 / procfs::ticks_per_second();
    Process { pid, start: ticks * tick + tick - 1 - *SUSPENDED, execs: 1 }
}

pub struct Service {
    pub symbols: Arc<Symbols>,
    /// Each helper adds its PID.
    log: NamedTempFile,
}

impl Service {
    pub fn new() -> Self {
        Self::with(&Host::default(), true, &[])
    }

    /// The helper is run through the words of `wrapper`.
    pub fn with(host: &Host, user_symbols: bool, wrapper: &[&str]) -> Self {
        let log = NamedTempFile::new().unwrap();
        let own = [env::current_exe().unwrap().into(), "--helper".into(), log.path().into()];
        let helper = wrapper.iter().map(Into::into).chain(own).collect();
        let privileges = Capabilities::probe(&Host::default()).privileges;
        let symbols = Symbols::start(host, privileges, user_symbols, helper);
        symbols.settle(TIMEOUT);
        Self { symbols, log }
    }

    pub fn frames(&self, process: Option<Process>, kernel: &[u64], user: &[u64]) -> Frames {
        let stack = self.symbols.stack(process, kernel, user);
        self.symbols.settle(TIMEOUT);
        stack.frames().expect("the stack has no names").clone()
    }

    pub fn name(&self, sample: &Sample) -> Frames {
        self.frames(Some(sample.process), &[], &sample.addresses)
    }

    #[track_caller]
    pub fn expect(&self, sample: &Sample, innermost: &[&str]) -> Frames {
        let frames = self.name(sample);
        assert!(functions(&frames).starts_with(innermost), "{frames:?} isn't {innermost:?}");
        frames
    }

    /// Those that are alive.
    pub fn helpers(&self) -> Vec<u32> {
        let log = fs::read_to_string(&self.log).unwrap();
        log.lines().map(|pid| pid.parse().unwrap()).filter(|&pid| is_alive(pid)).collect()
    }

    /// Those with `CAP_SYS_PTRACE`.
    pub fn workload_helpers(&self) -> Vec<u32> {
        self.helpers().into_iter().filter(|&pid| status(pid).capeff & 1 << 19 != 0).collect()
    }
}

pub fn functions(frames: &Frames) -> Vec<&str> {
    frames.frames.iter().map(|frame| &*frame.function).collect()
}

pub fn status(pid: u32) -> procfs::process::Status {
    procfs::process::Process::new(pid.cast_signed()).unwrap().status().unwrap()
}

pub fn is_alive(pid: u32) -> bool {
    let stat = procfs::process::Process::new(pid.cast_signed()).and_then(|process| process.stat());
    stat.is_ok_and(|stat| stat.state != 'Z')
}

pub fn stop(pid: u32) {
    signal::kill(Pid::from_raw(pid.cast_signed()), signal::SIGSTOP).unwrap();
    eventually("the helper stops", || status(pid).state.starts_with('T'));
}

/// What each descriptor of a process refers to.
pub fn descriptors(pid: u32) -> Vec<PathBuf> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    entries.filter_map(|entry| fs::read_link(entry.path()).ok()).collect()
}

/// An address within one of this kernel's functions.
pub fn kernel_address(function: &str) -> u64 {
    let (symbols, ending) =
        (fs::read_to_string("/proc/kallsyms").unwrap(), format!(" T {function}"));
    let address = symbols.lines().find_map(|line| line.strip_suffix(&ending)).unwrap();
    u64::from_str_radix(address, 16).unwrap() + 8
}

#[track_caller]
pub fn eventually(what: &str, mut is_so: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < TIMEOUT, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}
