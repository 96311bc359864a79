//! The files that a configuration names.

use std::collections::BTreeMap;

use super::words;
use crate::dataplane::haproxy::HTTP_FOLDER;
use crate::model::{Body, ContentType, ListenerId, SecretDigest};
use crate::protocol::Digest;

/// A key has no space, and neither it nor its value has a line end.
pub type Map = BTreeMap<String, String>;

/// By their paths.
#[derive(Debug, Default, PartialEq)]
pub struct Files {
    pub texts: BTreeMap<String, String>,
    pub maps: BTreeMap<String, Map>,
    /// A running haproxy knows a certificate by its path, so that is named for its place and not for its contents,
    /// and can be renewed.
    pub certificates: BTreeMap<String, (ListenerId, SecretDigest)>,
}

impl Files {
    /// Returns its path. One with no entry is not written, so nothing may look anything up in it.
    pub(super) fn add_map(&mut self, name: String, entries: Map) -> String {
        let path = format!("{HTTP_FOLDER}/{name}.map");
        self.maps.extend((!entries.is_empty()).then(|| (path.clone(), entries)));
        path
    }

    /// Adds the body's file, and returns what gives it to `http-request return` or `http-error`.
    pub(super) fn body_words(&mut self, body: &Body, content_type: &ContentType) -> Vec<String> {
        let text = body.as_str();
        if text.is_empty() {
            return Vec::new();
        }
        let path = format!("{HTTP_FOLDER}/{}.body", Digest::of_bytes(text));
        let words = words(["content-type", content_type, "file", &path]);
        self.texts.insert(path, text.into());
        words
    }

    /// Each map's path and text.
    pub fn map_texts(&self) -> impl Iterator<Item = (&String, String)> {
        let text = |map: &Map| map.iter().flat_map(|(key, value)| [key.as_str(), " ", value, "\n"]).collect();
        self.maps.iter().map(move |(path, map)| (path, text(map)))
    }
}
