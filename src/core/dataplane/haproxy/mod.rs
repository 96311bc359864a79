//! haproxy's configuration, the changes that it takes while it runs, and the reading of its replies.

mod access_log;
pub mod confinement;
mod full_log;
mod lingering;
mod old_workers;
mod peers;
mod replies;
mod runtime;
mod sockets;
mod time_slice;
mod view;

use std::collections::BTreeSet;
use std::fmt::Write;

pub use access_log::{access_ring, merge_access_logs, read_access_log, trim_access_logs};
pub use full_log::{LogFormat, RingLine};
pub use lingering::LingeringMembers;
pub use old_workers::OldWorkers;
pub use peers::{Peer, UNKNOWN_PEER};
pub use replies::{
    FrontendActivity, carry_health_over, gist, has_sticky_sessions, is_awaiting_peers, read_full_listeners,
    read_latencies, read_statistics, tells_of_health,
};
pub use runtime::{MemberChange, MemberUpdate, RuntimeChanges, ServerCommand, WeightsUpdate, runtime_changes};
use serde::{Deserialize, Serialize};
pub use sockets::read_open_sockets;
pub use time_slice::{TimeSlice, TimeSlicing};
pub use view::{Files, member_number};

use self::confinement::Confinement;
use super::{RenderError, template};
use crate::model::{Part, SecretDigest};
use crate::protocol::{Digest, ProxySpec};

/// The names of the files that a configuration refers to, within the proxy's own folder.
pub const CONFIG_FILE: &str = "haproxy.cfg";
pub const ADMIN_SOCKET: &str = "admin.sock";
pub const HEALTH_FILE: &str = "health.state";
pub const TLS_FOLDER: &str = "tls";
/// For maps, and for the bodies of responses.
pub const HTTP_FOLDER: &str = "http";
/// Where haproxy logs changes of health.
pub const HEALTH_RING: &str = "health";
/// The stick table that counts responses by listener and latency.
pub const LATENCY_TABLE: &str = "latency";
/// A tenant's text holds no line break, so it cannot pass for this.
const MEMBERS_FOLLOW: &str = "\n    # Members\n";

pub fn secret_path(digest: &SecretDigest) -> String {
    format!("{TLS_FOLDER}/{}.pem", digest.0)
}

#[derive(Debug)]
pub struct Rendered {
    pub text: String,
    pub files: Files,
    pub limits: Confinement,
    pub loaded: Loaded,
}

pub fn render(spec: &ProxySpec) -> Result<Rendered, RenderError> {
    let config = view::Config::of(spec);
    let frame = template::render(template::HAPROXY, &config)?;
    let mut text = String::new();
    let mut backends = config.backends.iter();
    // A pool may have thousands of members, for which the template would take ten times as long.
    for section in frame.split_inclusive(MEMBERS_FOLLOW) {
        text.push_str(section);
        let Some((backend, pool)) = backends.next().and_then(|it| Some((it, spec.pools.get(&it.pool)?))) else {
            continue;
        };
        let words = backend.server_words.joined(template::words)?;
        let mut numbers = BTreeSet::new();
        for (member, server) in spec.members_up(pool) {
            let settings =
                words.settings(server, view::member_number(*member, &mut numbers), backend.check_timeout.is_some());
            _ = writeln!(text, "    server {member} {settings} weight {}", backend.weight(server));
        }
    }
    let digest = Digest::of_bytes(with_maps(&text, &config.files));
    Ok(Rendered {
        loaded: Loaded { spec: spec.clone(), digest },
        text,
        limits: config.limits(spec),
        files: config.files,
    })
}

fn with_maps(text: &str, files: &Files) -> String {
    let mut all = text.to_owned();
    for (path, map) in files.map_texts() {
        _ = writeln!(all, "\n# {path} holds:");
        for line in map.lines() {
            _ = writeln!(all, "#   {line}");
        }
    }
    all
}

pub fn limits(spec: &ProxySpec) -> Confinement {
    view::Config::of(spec).limits(spec)
}

/// The configuration that a haproxy has taken.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loaded {
    pub spec: ProxySpec,
    /// Of the text and the maps, which another release may render differently from the same spec.
    pub digest: Digest,
}

impl_json!(Loaded);

impl Loaded {
    /// Whether a reload to `next` changes the size, and nothing else.
    pub fn is_resized_in(&self, next: &Self) -> bool {
        let ProxySpec { size, grown, .. } = next.spec;
        self.spec.size != size && ProxySpec { size, grown, ..self.spec.clone() } == next.spec
    }

    /// Whether it was another release that wrote the text, and wrote it differently.
    pub fn is_outdated(&self) -> bool {
        !render(&self.spec).is_ok_and(|now| now.loaded.digest == self.digest)
    }
}

impl Rendered {
    /// For people to read: the text, and after it each map as a comment.
    pub fn with_its_maps(&self) -> String {
        with_maps(&self.text, &self.files)
    }

    /// The secrets that the text needs beside it.
    pub fn secrets(&self) -> impl Iterator<Item = &SecretDigest> {
        let spec = &self.loaded.spec;
        let of_listeners =
            spec.listeners.values().flat_map(|listener| &listener.options.tls).flat_map(|tls| tls.secrets());
        of_listeners.chain(spec.pools.values().flat_map(|pool| pool.options.tls.secrets())).map(|secret| &secret.digest)
    }

    /// The listener or pool that haproxy's complaint is about: by line number, or else by name.
    pub fn blame(&self, complaint: &str) -> Option<Part> {
        let named_in = |text: &str| self.loaded.spec.parts().find(|part| text.contains(&part.uuid().to_string()));
        let section_of = |alert: &str| {
            let (_, after) = alert.split_once(CONFIG_FILE)?;
            let number = after.strip_prefix(':')?.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
            self.text.lines().take(number).filter(|line| line.starts_with(char::is_alphabetic)).last()
        };
        replies::alerts(complaint).find_map(|alert| named_in(section_of(alert).unwrap_or(alert)))
    }
}
