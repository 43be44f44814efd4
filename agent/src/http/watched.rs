//! A value made from files, and made again when they change.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use stallscope_collectors::platform::{lock, pause};
use tracing::{info, warn};

use crate::privileges;

const MAX_BYTES: u64 = 1 << 20;
const INTERVAL: Duration = Duration::from_secs(1);
/// A change counts once it has lasted this long, so that a half-written file doesn't.
const SETTLING: Duration = Duration::from_millis(100);

/// A file, and the setting that names it.
pub struct Source {
    pub key: &'static str,
    pub path: PathBuf,
}

impl Source {
    /// `problem` must not quote the file, which is a secret.
    pub fn blame(&self, problem: impl std::fmt::Display) -> String {
        format!("{}: {}: {problem}", self.key, self.path.display())
    }

    fn read(&self) -> Result<Vec<u8>, String> {
        read(&self.path).map_err(|error| {
            self.blame(format!("can't read it: {error}; name a file that the agent may read"))
        })
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would wait for a writer.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
        return Err(io::Error::other("it is larger than the limit of 1 MiB"));
    }
    Ok(bytes)
}

#[derive(Clone)]
pub struct Watched<T>(Arc<Mutex<T>>);

impl<T: Clone + Send + 'static> Watched<T> {
    /// Contents are compared, not times, so it doesn't matter how a file is replaced. A thread of
    /// its own reads them, so that no request waits for a file system.
    pub fn start(
        sources: Vec<Source>,
        make: impl Fn(&[Source], &[Vec<u8>]) -> Result<T, String> + Send + 'static,
    ) -> Result<Self, String> {
        let look = |sources: &[Source]| -> Result<Vec<_>, _> {
            sources.iter().map(Source::read).collect()
        };
        let first = look(&sources)?;
        let current = Arc::new(Mutex::new(make(&sources, &first)?));
        let shared = Arc::downgrade(&current);
        let mut seen = Ok(first);
        let keys = sources.iter().map(|source| source.key).collect::<Vec<_>>().join(" and ");
        let watch = move || {
            let _ = privileges::keep_for_serving();
            loop {
                pause(INTERVAL);
                let Some(current) = shared.upgrade() else { return };
                let found = look(&sources);
                if found == seen {
                    continue;
                }
                pause(SETTLING);
                if look(&sources) != found {
                    continue;
                }
                seen = found;
                match seen.clone().and_then(|contents| make(&sources, &contents)) {
                    Ok(value) => {
                        *lock(&current) = value;
                        info!("reloaded {keys}");
                    }
                    Err(problem) => warn!("keeping the last good {keys}, since {problem}"),
                }
            }
        };
        thread::Builder::new()
            .name("reload".into())
            .spawn(watch)
            .map_err(|error| format!("can't start a thread: {error}"))?;
        Ok(Self(current))
    }

    pub fn get(&self) -> T {
        lock(&self.0).clone()
    }
}
