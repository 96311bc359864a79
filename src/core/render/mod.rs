//! All the text that goes to haproxy, and the reading of what comes back.

mod replies;
mod template;
#[cfg(test)]
mod tests;
mod tune;
mod view;

pub use replies::{carry_health_over, gist, read_statistics};
pub use template::RenderError;
#[cfg(feature = "sim")]
pub use tune::MemberChange;
pub use tune::{Tune, tunes};

use super::agent::Loaded;
use super::model::Part;
use super::protocol::{Digest, ProxySpec};

/// The names of the files that a configuration refers to, within the proxy's own folder.
pub const CONFIG_FILE: &str = "haproxy.cfg";
pub const ADMIN_SOCKET: &str = "admin.sock";
pub const HEALTH_FILE: &str = "health.state";

#[derive(Debug)]
pub struct Rendered {
    pub text: String,
    pub loaded: Loaded,
}

pub fn haproxy(spec: &ProxySpec) -> Result<Rendered, RenderError> {
    let text = template::haproxy(&view::Config::of(spec))?;
    Ok(Rendered { loaded: Loaded { spec: spec.clone(), digest: Digest::of(&text) }, text })
}

impl Rendered {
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
