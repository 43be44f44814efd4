//! Links between the pages, and from them to the source.

use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Tag, TagEnd};

use crate::pages;

/// The anchors of a page's headings, as GitHub makes them.
fn anchors(page: &Path) -> Vec<String> {
    let mut anchors = Vec::new();
    let mut text = String::new();
    for event in pages::events(page) {
        match event {
            Event::Start(Tag::Heading { .. }) => text.clear(),
            Event::Text(part) | Event::Code(part) => text.push_str(&part),
            Event::End(TagEnd::Heading(_)) => {
                let mut anchor = text.to_lowercase().replace(' ', "-");
                anchor.retain(|letter| letter.is_alphanumeric() || "-_".contains(letter));
                anchors.push(anchor);
            }
            _ => {}
        }
    }
    anchors
}

/// The file and the anchor, which may be empty, of each link that stays in the repository.
fn links(page: &Path) -> Vec<(PathBuf, String)> {
    let urls = pages::events(page).into_iter().filter_map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => Some(dest_url),
        _ => None,
    });
    let links = urls.filter(|url| !url.contains("://")).map(|url| {
        let (file, anchor) = url.split_once('#').unwrap_or((&url, ""));
        let file = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
        (file, anchor.to_owned())
    });
    links.collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in pages::all() {
        for (file, anchor) in links(&page) {
            if !file.exists() || !anchor.is_empty() && !anchors(&file).contains(&anchor) {
                broken.push(format!("{}: {}#{anchor}", page.display(), file.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_lists_every_page() {
    let (readme, others): (Vec<_>, Vec<_>) =
        pages::all().into_iter().partition(|page| page.ends_with("README.md"));
    let listed: Vec<_> = links(&readme[0]).into_iter().map(|(file, _)| file).collect();
    let missing: Vec<_> = others.iter().filter(|page| !listed.contains(page)).collect();
    assert!(missing.is_empty(), "{missing:#?}");
}
