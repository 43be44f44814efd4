//! Takes the names of pods and containers from the node's own files.

use std::{
    fs::{self, File},
    io::{self, BufReader, Read},
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    thread,
    time::{Duration, SystemTime},
};

use rustc_hash::FxHashMap;
use serde::{Deserialize, de::DeserializeOwned};

use super::{Container, Directory, Listing, Pod, Source, layout::is_container_id};

const TICK: Duration = Duration::from_millis(250);
/// A changed folder is read this many times, since Docker fills a new one only after making it.
const READS: u8 = 4;
/// The node's disk may be the very thing that has stalled.
const FIRST_READ: Duration = Duration::from_secs(2);
const MAX_ENTRIES: usize = 20_000;
const MAX_FILE_BYTES: u64 = 16 << 20;

struct Folder {
    source: Source,
    path: PathBuf,
    modified: Option<SystemTime>,
    reads_left: u8,
    listing: Option<Listing>,
}

/// Keeps `directory` up to date for as long as it lives, from the files under `root`.
pub fn follow(directory: &Arc<Directory>, root: &Path) -> io::Result<()> {
    let (directory, root) = (Arc::downgrade(directory), root.to_owned());
    let (is_reading, has_read) = mpsc::channel::<()>();
    let mut is_reading = Some(is_reading);
    thread::Builder::new().name("names".into()).spawn(move || {
        let mut folders = folders(&root);
        while let Some(directory) = directory.upgrade() {
            for folder in &mut folders {
                if let Some(listing) = folder.news() {
                    directory.publish(folder.source, listing);
                }
            }
            drop((directory, is_reading.take()));
            // Not `sleep`, whose calls would show in the misses of a probe on `do_nanosleep`.
            thread::park_timeout(TICK);
        }
    })?;
    let _ = has_read.recv_timeout(FIRST_READ);
    Ok(())
}

fn folders(root: &Path) -> [Folder; 3] {
    #[derive(Deserialize)]
    struct Daemon {
        #[serde(rename = "data-root")]
        data_root: String,
    }
    let moved = json::<Daemon>(&root.join("etc/docker/daemon.json"));
    let docker = moved.as_ref().map_or("var/lib/docker", |daemon| &daemon.data_root);
    [
        (Source::LogLinks, root.join("var/log/containers")),
        (Source::Docker, root.join(docker.trim_start_matches('/')).join("containers")),
        (Source::Podman, root.join("var/lib/containers/storage/overlay-containers")),
    ]
    .map(|(source, path)| Folder {
        source,
        path,
        modified: None,
        reads_left: 0,
        listing: None,
    })
}

impl Folder {
    fn news(&mut self) -> Option<Listing> {
        let modified = self.path.metadata().and_then(|folder| folder.modified()).ok();
        if std::mem::replace(&mut self.modified, modified) != modified {
            self.reads_left = READS;
        }
        self.reads_left = self.reads_left.checked_sub(1)?;
        let listing = match self.source {
            Source::Docker => docker(&self.path, self.listing.as_ref()),
            Source::Podman => Some(podman(&self.path)),
            _ => log_links(&self.path),
        };
        (listing != self.listing).then(|| {
            self.listing.clone_from(&listing);
            listing
        })?
    }
}

fn entries(folder: &Path) -> Option<impl Iterator<Item = String>> {
    let entries = fs::read_dir(folder).ok()?.flatten().take(MAX_ENTRIES);
    Some(entries.filter_map(|entry| entry.file_name().into_string().ok()))
}

fn json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_reader(BufReader::new(File::open(path).ok()?.take(MAX_FILE_BYTES))).ok()
}

/// The kubelet links `POD_NAMESPACE_CONTAINER-ID.log` to `NAMESPACE_POD_UID/CONTAINER/N.log`. No
/// link is followed, so the logs themselves need not be within reach.
fn log_links(folder: &Path) -> Option<Listing> {
    let link = |name: &str| {
        let (_, id) = name.strip_suffix(".log")?.rsplit_once('-')?;
        let target = fs::read_link(folder.join(name)).ok()?;
        let mut steps = target.to_str()?.rsplit('/').skip(1);
        let (container, pod) = (steps.next()?, steps.next()?);
        let [namespace, name, uid] = pod.split('_').collect::<Vec<_>>()[..] else { return None };
        let container = Container::InPod { uid: uid.into(), name: container.into() };
        let pod = Arc::new(Pod::guessed(namespace, name, uid));
        is_container_id(id).then(|| ((uid.to_owned(), pod), (id.to_owned(), container)))
    };
    let (pods, containers) = entries(folder)?.filter_map(|name| link(&name)).unzip();
    Some(Listing { pods, containers })
}

/// Each container's file is read once. Only its name is kept: the rest can hold secrets.
fn docker(folder: &Path, before: Option<&Listing>) -> Option<Listing> {
    #[derive(Deserialize)]
    struct Settings {
        #[serde(rename = "Name")]
        name: String,
    }
    let known = before.iter().flat_map(|listing| &listing.containers);
    let known: FxHashMap<_, _> = known.map(|(id, container)| (id, container)).collect();
    let containers = entries(folder)?.filter(|id| is_container_id(id)).filter_map(|id| {
        let container = known.get(&id).copied().cloned().or_else(|| {
            let Settings { name } = json(&folder.join(&id).join("config.v2.json"))?;
            Some(Container::Alone { engine: "docker", name: name.trim_start_matches('/').into() })
        })?;
        Some((id, container))
    });
    Some(Listing { containers: containers.collect(), ..Listing::default() })
}

fn podman(folder: &Path) -> Listing {
    #[derive(Deserialize)]
    struct Entry {
        id: String,
        #[serde(default)]
        names: Vec<String>,
    }
    let files = ["containers.json", "volatile-containers.json"];
    let entries = files.into_iter().filter_map(|file| json::<Vec<Entry>>(&folder.join(file)));
    let containers = entries.flatten().take(MAX_ENTRIES).filter_map(|Entry { id, names }| {
        Some((id, Container::Alone { engine: "podman", name: names.into_iter().next()? }))
    });
    Listing { containers: containers.collect(), ..Listing::default() }
}
