//! An administrator gives a program a credential that only reads, and revokes it. The controllers crash after each step.

use futures::FutureExt;
use lbaasd_core::api::parse_verbatim;
use lbaasd_core::model::{ApplicationCredential, Key, PasswordHash, User};
use lbaasd_core::plugin::Action;
use serde_json::json;

use crate::io::sim::audit::LBAAS;
use crate::io::sim::cluster::api_client::Account;
use crate::io::sim::model::object;
use crate::io::sim::rules::{Checked, Rule};
use crate::io::sim::workload::Call;
use crate::io::sim::world::{TICK, World};

impl World<'_> {
    pub fn check_a_credential(&mut self) -> Checked<()> {
        let missing = || Rule::CredentialsKeepTheirLimits.broken("the credential or its user is not stored");
        let records = |world: &Self| Some(world.client()?.controller.snapshot()?.records.clone());
        let admin = records(self).and_then(|all| Some(all.find::<User>(Key::Name("admin".into()))?.id));
        let request = parse_verbatim(&object(json!({ "name": "watcher", "roles": [{ "name": "reader" }] })).into());
        self.act_and_crash(Action::CreateCredential(admin.ok_or_else(missing)?, request, PasswordHash(String::new())))?;

        let credential = records(self).and_then(|all| all.all::<ApplicationCredential>().next().cloned());
        let credential = credential.ok_or_else(missing)?;
        let program = self.client().and_then(|client| client.account_of(&credential).ok()).ok_or_else(missing)?;
        self.expect_answers(&program, [200, 403])?;
        self.act_and_crash(Action::DeleteCredential(credential.id))?;
        self.expect_answers(&program, [401, 401])
    }

    fn act_and_crash(&mut self, action: Action) -> Checked<()> {
        self.call(false, |_| Some(Call { action: Some(action), ..Call::default() }))?;
        self.run_until(|world| world.clients.is_idle())?;
        self.crash_controllers(TICK)?;
        self.converge()
    }

    /// To a read that any role may make, and to one that is for administrators.
    fn expect_answers(&self, program: &Account, expected: [u16; 2]) -> Checked<()> {
        let answers = [&format!("{LBAAS}/loadbalancers"), "/network/v2.0/agents"].map(|path| {
            let (status, _) = self.client()?.request(program, "GET", path, String::new()).now_or_never()?.ok()?;
            Some(status)
        });
        Rule::CredentialsKeepTheirLimits
            .holds(answers == expected.map(Some), || format!("the program gets {answers:?}, not {expected:?}"))
    }
}
