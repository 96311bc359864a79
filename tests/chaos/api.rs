//! The API as the workload sees it: that of whichever controller leads, without the steady load balancers.

use std::cell::Cell;
use std::time::Duration;

use anyhow::ensure;
use lbaasd::sim::remote::{ReadApi, RemoteApi};

use crate::steady;
use crate::support::*;

/// A controller that is paused takes connections, and never answers.
const HEALTH_PATIENCE: Duration = Duration::from_millis(500);

pub struct Leader {
    apis: Vec<Api>,
    pub index: Cell<usize>,
    pub tenant_token: String,
}

impl Leader {
    pub fn among(apis: Vec<Api>) -> Self {
        Self { apis, index: Cell::new(0), tenant_token: String::new() }
    }

    /// Returns whether any controller serves. Later calls go to that one.
    pub fn find(&self) -> bool {
        let mut last_first = (0..self.apis.len()).map(|offset| (self.index.get() + offset) % self.apis.len());
        last_first.find(|index| self.serves(*index)).map(|index| self.index.set(index)).is_some()
    }

    pub fn serves(&self, index: usize) -> bool {
        let request = self.apis[index].client.get(format!("{}/healthcheck", self.apis[index].origin));
        request.config().timeout_global(Some(HEALTH_PATIENCE)).build().call().is_ok_and(|it| it.status() == 200)
    }

    pub fn admin(&self) -> &Api {
        &self.apis[self.index.get()]
    }
}

impl ReadApi for Leader {
    fn get(&self, path: &str, key: &str) -> anyhow::Result<Value> {
        let mut reply = self.admin().send("GET", path, &[], String::new())?;
        ensure!(reply.status == 200, "GET {path} answered {}: {}", reply.status, reply.body);
        if let Some(list) = reply.body[key].as_array_mut() {
            list.retain(|resource| resource["name"] != steady::NAME);
        }
        Ok(reply.body[key].take())
    }
}

impl RemoteApi for Leader {
    fn write(&self, by_tenant: bool, method: &str, path: &str, body: &Value) -> Option<(u16, Value)> {
        let token = if by_tenant { &self.tenant_token } else { &self.admin().token };
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let reply = self.admin().send(method, path, &[("x-auth-token", token)], body).ok()?;
        Some((reply.status, reply.body))
    }
}
