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
use stallscope_model::Pod;

use super::{Container, Directory, Listing, Source, layout::is_container_id};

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
    docker: DockerNames,
}

/// By id: when a container's file was written, and the name in it.
type DockerNames = FxHashMap<String, (SystemTime, String)>;

/// Keeps `directory` up to date for as long as it lives, from the files under `root`.
pub fn follow(directory: &Arc<Directory>, root: &Path) -> io::Result<()> {
    let directory = Arc::downgrade(directory);
    let root = root.to_owned();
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
            crate::platform::pause(TICK);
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
        docker: DockerNames::default(),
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
            Source::Docker => docker(&self.path, &mut self.docker),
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
        let container = steps.next()?;
        let pod = steps.next()?;
        let [namespace, name, uid] = pod.split('_').collect::<Vec<_>>()[..] else { return None };
        let container = Container::InPod { uid: uid.into(), name: container.into() };
        let pod = Arc::new(Pod::guessed(namespace, name, uid));
        is_container_id(id).then(|| ((uid.to_owned(), pod), (id.to_owned(), container)))
    };
    let (pods, containers) = entries(folder)?.filter_map(|name| link(&name)).unzip();
    Some(Listing { pods, containers })
}

/// A file is read again only if it has changed: Compose renames the containers that it replaces.
/// Only the name is kept, since the rest can hold secrets.
fn docker(folder: &Path, names: &mut DockerNames) -> Option<Listing> {
    #[derive(Deserialize)]
    struct Settings {
        #[serde(rename = "Name")]
        name: String,
    }
    let mut before = std::mem::take(names);
    names.extend(entries(folder)?.filter(|id| is_container_id(id)).filter_map(|id| {
        let file = folder.join(&id).join("config.v2.json");
        let written = file.metadata().ok()?.modified().ok()?;
        let name = match before.remove(&id) {
            Some((then, name)) if then == written => name,
            _ => json::<Settings>(&file)?.name.trim_start_matches('/').into(),
        };
        Some((id, (written, name)))
    }));
    let container = |name: &str| Container::Alone { engine: "docker", name: name.into() };
    let containers = names.iter().map(|(id, (_, name))| (id.clone(), container(name)));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_docker_container_that_is_renamed_gets_its_new_name() {
        let (folder, mut names) = (tempfile::tempdir().unwrap(), DockerNames::default());
        let file = folder.path().join("ab".repeat(32)).join("config.v2.json");
        fs::create_dir(file.parent().unwrap()).unwrap();
        for (second, name) in [(1, "3f2a1b9c8d7e_app-db-1"), (2, "app-db-1")] {
            fs::write(&file, format!(r#"{{"Name": "/{name}"}}"#)).unwrap();
            let written = SystemTime::UNIX_EPOCH + Duration::from_secs(second);
            File::open(&file).unwrap().set_modified(written).unwrap();
            let (_, container) = docker(folder.path(), &mut names).unwrap().containers.remove(0);
            assert_eq!(container, Container::Alone { engine: "docker", name: name.into() });
        }
    }
}
