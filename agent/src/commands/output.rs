//! The file that a command writes its result to.

use std::{
    fs::{File, Permissions},
    io::{self, Write},
    os::{
        fd::AsFd,
        unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use anyhow::Context;
use tempfile::NamedTempFile;

use crate::terminal;

/// Checked before measuring, so that a bad path costs no measurement.
pub enum Output {
    /// A file, which is replaced only by a whole result.
    File { path: PathBuf, permissions: Option<Permissions> },
    /// A pipe, a device, or where our own output goes.
    Stream(File),
}

impl Output {
    pub fn prepare(path: &Path) -> io::Result<Self> {
        if let Some(stream) = own_stream(path) {
            return Ok(Self::Stream(stream));
        }
        let (path, permissions) = match File::options().write(true).open(path) {
            Ok(file) if !file.metadata()?.is_file() => return Ok(Self::Stream(file)),
            Ok(file) => (path.canonicalize()?, Some(file.metadata()?.permissions())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                // A link to a file that is yet to be made stays a link.
                let target = path
                    .read_link()
                    .map_or(path.into(), |target| path.with_file_name("").join(target));
                (target, None)
            }
            Err(error) => return Err(error),
        };
        draft_beside(&path, None)?;
        Ok(Self::File { path, permissions })
    }

    pub fn write(self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Stream(mut stream) => stream.write_all(bytes),
            Self::File { path, permissions } => {
                let mut draft = draft_beside(&path, permissions.clone())?;
                draft.write_all(bytes)?;
                if let Some(permissions) = permissions {
                    draft.as_file().set_permissions(permissions)?;
                }
                draft.as_file().sync_all()?;
                draft.persist(path)?;
                Ok(())
            }
        }
    }
}

/// The file of an `--output` flag, or else stdout.
pub struct Destination(Option<(Output, String)>);

impl Destination {
    pub fn prepare(path: Option<&Path>) -> anyhow::Result<Self> {
        let Some(path) = path else { return Ok(Self(None)) };
        let unwritable = format!("can't write {path:?}");
        Ok(Self(Some((Output::prepare(path).context(unwritable.clone())?, unwritable))))
    }

    /// A file that only its owner can read, whatever it replaces.
    pub fn prepare_private(path: Option<&Path>) -> anyhow::Result<Self> {
        let mut destination = Self::prepare(path)?;
        if let Some((Output::File { permissions, .. }, _)) = &mut destination.0 {
            *permissions = Some(Permissions::from_mode(0o600));
        }
        Ok(destination)
    }

    pub fn write(self, bytes: impl AsRef<[u8]>) -> anyhow::Result<()> {
        match self.0 {
            Some((file, unwritable)) => file.write(bytes.as_ref()).context(unwritable),
            None => Ok(terminal::print(bytes)?),
        }
    }
}

/// For a result that is written as it comes. Without a path, stdout.
pub fn stream(path: Option<&Path>) -> anyhow::Result<File> {
    let Some(path) = path else { return Ok(io::stdout().as_fd().try_clone_to_owned()?.into()) };
    // A trace can hold passwords, and samples the kernel's addresses.
    let create = || File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
    let file = own_stream(path).map_or_else(create, Ok);
    file.with_context(|| format!("can't write {}", path.display()))
}

fn draft_beside(path: &Path, permissions: Option<Permissions>) -> io::Result<NamedTempFile> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let permissions = permissions.unwrap_or(Permissions::from_mode(0o666));
    let draft = tempfile::Builder::new().permissions(permissions).tempfile_in(folder);
    // The draft's own name would only confuse.
    draft.map_err(|error| error.kind().into())
}

/// Whether two paths lead to one file, which need not exist yet.
pub fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path: &Path| match path.metadata() {
        Ok(file) => Some((file.dev(), file.ino(), None)),
        Err(_) => {
            let folder = std::path::absolute(path).ok()?.parent()?.metadata().ok()?;
            Some((folder.dev(), folder.ino(), path.file_name().map(ToOwned::to_owned)))
        }
    };
    identity(a).is_some_and(|a| Some(a) == identity(b))
}

pub fn is_stdout(path: &Path) -> bool {
    own_stream(path).is_some() && is_same_file(path, Path::new("/dev/stdout"))
}

/// Our stdout or stderr, if that is this file. Replacing it would lose what else was written there.
fn own_stream(path: &Path) -> Option<File> {
    let identity = |file: std::fs::Metadata| (file.dev(), file.ino());
    let wanted = identity(path.metadata().ok()?);
    let streams =
        [io::stdout().as_fd().try_clone_to_owned(), io::stderr().as_fd().try_clone_to_owned()];
    streams
        .into_iter()
        .flatten()
        .map(File::from)
        .find(|stream| stream.metadata().is_ok_and(|own| identity(own) == wanted))
}
