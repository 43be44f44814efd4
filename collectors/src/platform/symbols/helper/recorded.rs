//! Names for the code of a recording. A one-shot command reads these files itself.

use std::path::Path;

use stallscope_model::Site;

use super::{binary::Binary, handle::Handle};

/// The site at each offset of a file, unless the file isn't the one that had this build ID.
pub fn sites_in_file(path: &Path, build_id: &[u8], offsets: &[u64]) -> Option<Vec<Option<Site>>> {
    let root = Handle::follow(Path::new("/"));
    let binary = Binary::open(&Handle::follow(path)?, path, root.as_ref())?;
    // Older recordings pad a short one with zeros.
    let padding = build_id.strip_prefix(binary.build_id().filter(|id| !id.is_empty())?)?;
    let site = |&offset| {
        let (function, offset) = binary.locate(offset)?;
        Some(Site { function: function.into(), offset, is_kernel: false })
    };
    padding.iter().all(|&byte| byte == 0).then(|| offsets.iter().map(site).collect())
}
