//! One controller on SQLite, or two on PostgreSQL, on the run's own machine.

use std::path::PathBuf;

use nix::sys::signal::Signal;

use crate::support::*;

pub enum ControlPlane {
    One(Service),
    Two(Controllers),
}

impl ControlPlane {
    pub fn start(has_two: bool, default_subnet: &str) -> Self {
        let flags = ["--default-subnet", default_subnet];
        if has_two {
            return Self::Two(Controllers::without_hosts(&flags));
        }
        lay_cables();
        Self::One(Service::start_with("", &[&CONTROLLER_FLAGS[..], &flags].concat()))
    }

    /// Signed in as the administrator, one for each controller.
    pub fn apis(&self) -> Vec<Api> {
        match self {
            Self::One(service) => vec![service.api.clone()],
            Self::Two(both) => both.apis.to_vec(),
        }
    }

    /// What an agent dials.
    pub fn addresses(&self) -> &'static str {
        if matches!(self, Self::One(_)) { CONTROLLER } else { BOTH_CONTROLLERS }
    }

    pub fn folder(&self) -> PathBuf {
        match self {
            Self::One(service) => service.folder.path().into(),
            Self::Two(both) => both.path(""),
        }
    }

    /// The first controller's, which has the gateway's agent.
    pub fn state_dir(&self) -> PathBuf {
        self.folder().join(if matches!(self, Self::One(_)) { "state" } else { "0" })
    }

    pub fn signal(&mut self, index: usize, which: Signal) {
        match self {
            Self::One(service) if matches!(which, Signal::SIGTERM | Signal::SIGKILL) => _ = service.stop(which),
            Self::One(service) => signal(service.pid(), which),
            Self::Two(both) => both.signal(index, which),
        }
    }

    pub fn start_again(&mut self, index: usize) {
        match self {
            Self::One(service) => service.launch(&CONTROLLER_FLAGS),
            Self::Two(both) => both.launch(index),
        }
    }
}
