//! Running one command, from its rules to its outcome.

use uuid::Uuid;

use super::transaction::Transaction;
use super::{Action, Command, CommandOutcome, Committed, DryRun, Need, Plugin};
use crate::cloud::{CloudContext, CloudEvent};
use crate::model::*;

impl Plugin {
    pub(super) fn on_command(&mut self, command: Command) -> Result<CommandOutcome, Refusal> {
        let Command {
            caller,
            author,
            dialect,
            action,
            if_match,
            idempotency_key,
            dry_run,
            verbatim,
            cloud_context,
            pem_files,
        } = command;
        // A shared network that has changed touches others' load balancers, which are no part of this command.
        if let Some(cloud_context) = &cloud_context {
            self.on_cloud_event(CloudEvent::Refreshed(cloud_context.facts.of_networks()));
        }
        if let Action::Cloud(event) = action {
            self.on_cloud_event(event);
            return Ok(self.committed(Uuid::nil()));
        }
        if let Action::Rebalance = action {
            caller.needs(Access::Administer)?;
            if dry_run {
                return Err(Refusal::invalid("dry_run", "cannot be used here"));
            }
            self.rebalance();
            return Ok(self.committed(Uuid::nil()));
        }
        if let Some(key) = idempotency_key.as_ref().filter(|_| !dry_run && !planted!(RepeatedCreateRunsAgain)) {
            caller.needs(Access::Write)?;
            if let Some(made) = self.state.records.made_with(key, self.now.wall)? {
                return Ok(self.committed(made));
            }
        }
        if let Action::DeleteAgent(agent) = action {
            caller.needs(Access::Administer)?;
            self.check_can_vacate(agent)?;
        }
        let replaces_ports = matches!(action, Action::ReplaceLostPorts(_));
        let only_moves = matches!(action, Action::FailOver(..) | Action::DeleteAgent(_));
        let (result, mut records, touched) = self.transact(&caller, |transaction| {
            transaction.dialect = dialect;
            transaction.pem_cache.pem_files = pem_files;
            transaction.set_verbatim(verbatim)?;
            transaction.run(action, cloud_context)
        });
        if planted!(RefusalKeepsItsChanges) && result.is_err() {
            self.state.records = records.clone();
        }
        let (id, need) = result?;
        // Until its keys are read, it is not known whether the command is valid.
        if let Some(need @ Need::PemFiles(_)) = need {
            return Ok(CommandOutcome::Needs(need));
        }
        if let Some(expected) = if_match {
            self.check_generation(&touched, expected)?;
        }
        if dry_run {
            let before = Box::new(self.state.records.clone());
            return Ok(CommandOutcome::Previewed(DryRun { before, after: Box::new(records), touched }));
        }
        if let Some(Need::Ports(mut port_requests)) = need {
            self.open_intents(&mut port_requests);
            return Ok(CommandOutcome::Needs(Need::Ports(port_requests)));
        }
        if !replaces_ports {
            self.note_change(&mut records, &touched, &caller, author.as_ref());
        }
        if !only_moves {
            for id in &touched {
                records.update(*id, |load_balancer| load_balancer.requested = load_balancer.generation);
            }
        }
        if let Some(key) = idempotency_key {
            records.add_receipt(key, &caller.project, id, self.now.wall);
        }
        self.take_records(records, &touched);
        for id in touched.into_iter().filter(|_| replaces_ports) {
            self.note_outcome(id, "Its lost ports were made again, under new ids and with no floating IP.".into());
        }
        Ok(self.committed(id))
    }

    fn check_generation(&self, touched: &[LoadBalancerId], expected: Generation) -> Result<(), Refusal> {
        let mut present = touched.iter().filter_map(|id| self.state.records.get(*id));
        if present.all(|load_balancer| load_balancer.generation == expected) { Ok(()) } else { Err(Refusal::Stale) }
    }

    fn committed(&self, id: Uuid) -> CommandOutcome {
        CommandOutcome::Committed(Committed { id, snapshot: Box::new(self.state.clone()) })
    }
}

impl Transaction<'_> {
    /// A rule that lacks a PEM file or a port goes on with a stand-in, so that one run finds all that is lacking.
    /// If anything is, the transaction is of no further use.
    fn run(&mut self, action: Action, cloud_context: Option<CloudContext>) -> Result<(Uuid, Option<Need>), Refusal> {
        let start = self.records.clone();
        let run = |transaction: &mut Self| {
            let id = action.run(transaction)?;
            transaction.check_growth(&start)?;
            transaction.check_forwarding()?;
            transaction.check_announced_networks()?;
            Ok(id)
        };
        let (id, port_requests) = match cloud_context {
            Some(cloud_context) => self.run_in_cloud(cloud_context, run)?,
            None => (run(self)?, Vec::new()),
        };
        let unread = self.pem_cache.take_unread();
        let need = if !unread.is_empty() {
            Some(Need::PemFiles(unread))
        } else if !port_requests.is_empty() {
            Some(Need::Ports(port_requests))
        } else {
            None
        };
        Ok((id, need))
    }
}
