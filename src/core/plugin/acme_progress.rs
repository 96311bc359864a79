//! How a listener's orders for a certificate stand.

use super::Snapshot;
use crate::acme;
use crate::model::*;

impl Snapshot {
    /// `None` for a listener with no `acme`.
    pub fn acme_progress(&self, listener: &Listener) -> Option<Progress> {
        let acme = listener.acme.as_ref()?;
        if self.settings.acme_directory.is_none() {
            return Some(Progress::Failed("No certificate can be ordered: lbaasd's settings have no [acme].".into()));
        }
        if acme::challenge_listener(&self.records, listener).is_none() {
            let port = Acme::CHALLENGE_PORT;
            let text =
                format!("No certificate can be ordered: add an HTTP listener on port {port}, which may only redirect.");
            return Some(Progress::Failed(text));
        }
        if self.records.get(listener.life.load_balancer).is_some_and(|it| !it.common.admin_state_up) {
            return Some(Progress::Failed("No certificate can be ordered while the load balancer is disabled.".into()));
        }
        Some(match &acme.attempts.failure {
            Some(AcmeFailure { cause, detail }) => {
                let minutes = acme::pause(&acme.attempts).as_secs() / 60;
                let detail = detail.trim_end_matches('.');
                Progress::Failed(format!(
                    "The last order failed ({cause}): {detail}. The next comes {minutes} minute(s) after it."
                ))
            }
            None if acme.is_issued() => Progress::Done,
            None => Progress::Pending,
        })
    }
}
