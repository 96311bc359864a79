//! What a crash or an upgrade can leave of a haproxy, and how the next reload recovers from it.

use std::sync::Arc;

use super::HaproxyState;
use crate::dataplane::haproxy::Loaded;

/// What a driver finds of one load balancer's haproxy.
#[derive(Clone, Debug, Default)]
pub struct HaproxyOnHost {
    pub has_folder: bool,
    /// The process that the pid file names is running.
    pub is_running: bool,
    pub has_admin_socket: bool,
    /// The marker file exists from before a change until after it.
    pub has_change_marker: bool,
    pub last_good: Option<Arc<Loaded>>,
    /// Another release wrote the text of `last_good`, and wrote it differently.
    pub is_outdated: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct ReloadPlan {
    /// An interrupted step may have left a process that is still reading its configuration.
    pub kill_unfinished_starts: bool,
    pub replaces: Replaces,
    /// If haproxy refuses the new configuration, this one is written back and the change counts as never begun.
    /// Without one the marker stays.
    pub fallback: Option<Arc<Loaded>>,
}

/// The processes that the new one tells to finish their connections and end.
#[derive(Debug, PartialEq, Eq)]
pub enum Replaces {
    Nothing,
    Current,
    /// After a crash, of lbaasd or of haproxy, the pid file may not tell of all that runs.
    AllThatRun,
}

impl HaproxyOnHost {
    pub fn state(self) -> HaproxyState {
        // Only a reload makes the socket again.
        let has_lost_socket = self.is_running && !self.has_admin_socket;
        HaproxyState {
            running: self.is_running,
            interrupted: self.has_change_marker || self.is_outdated || has_lost_socket,
            last_good: self.last_good,
        }
    }

    pub fn plan_reload(self) -> ReloadPlan {
        let replaces = if !self.has_folder {
            Replaces::Nothing
        } else if self.is_running && !self.has_change_marker {
            Replaces::Current
        } else {
            Replaces::AllThatRun
        };
        ReloadPlan {
            kill_unfinished_starts: self.has_change_marker,
            replaces,
            fallback: self.last_good.filter(|_| !self.has_change_marker && !self.is_outdated),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::dataplane::haproxy::render;
    use crate::testing::{order_for, tree};

    fn healthy() -> HaproxyOnHost {
        let spec = order_for(tree(json!({}), json!({}))).spec.clone().unwrap().proxy;
        let last_good = Some(Arc::new(render(&spec).unwrap().loaded));
        HaproxyOnHost { has_folder: true, is_running: true, has_admin_socket: true, last_good, ..Default::default() }
    }

    #[test]
    fn a_healthy_process_is_replaced_alone_and_its_configuration_is_the_fallback() {
        assert!(!healthy().state().interrupted);
        let plan =
            ReloadPlan { kill_unfinished_starts: false, replaces: Replaces::Current, fallback: healthy().last_good };
        assert_eq!(healthy().plan_reload(), plan);
        assert_eq!(HaproxyOnHost::default().plan_reload().replaces, Replaces::Nothing);
    }

    #[test]
    fn after_an_interrupted_change_neither_the_pid_file_nor_the_last_configuration_is_trusted() {
        let found = HaproxyOnHost { has_change_marker: true, ..healthy() };
        assert!(found.clone().state().interrupted);
        let plan = ReloadPlan { kill_unfinished_starts: true, replaces: Replaces::AllThatRun, fallback: None };
        assert_eq!(found.plan_reload(), plan);
    }

    #[test]
    fn a_dead_process_may_have_left_old_workers() {
        let found = HaproxyOnHost { is_running: false, has_admin_socket: false, ..healthy() };
        assert!(!found.clone().state().interrupted);
        assert_eq!(found.plan_reload().replaces, Replaces::AllThatRun);
    }

    #[test]
    fn a_lost_socket_or_the_text_of_another_release_takes_a_reload() {
        assert!(HaproxyOnHost { has_admin_socket: false, ..healthy() }.state().interrupted);
        let outdated = HaproxyOnHost { is_outdated: true, ..healthy() };
        assert!(outdated.clone().state().interrupted);
        assert_eq!(outdated.plan_reload().fallback, None);
    }
}
