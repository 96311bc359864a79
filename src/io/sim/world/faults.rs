//! The faults that a step can bring about, and how each ends.

use std::collections::BTreeSet;
use std::time::Duration;

use lbaasd_core::model::{Id, Kind, Leftover, LoadBalancer, LoadBalancerId, Record};

use super::{Node, World};
use crate::io::sim::api::ReadApi;
use crate::io::sim::cluster::nodes::CONTROLLERS;
use crate::io::sim::fakes::disk::Backup;
use crate::io::sim::fakes::{Cable, Tampering};
use crate::io::sim::model::Model;
use crate::io::sim::rules::Checked;
use crate::io::sim::scenario::Fault;
use crate::io::sim::situations::{Situation, elapsed, reach};
use crate::io::sim::workload::{Call, member_address};

const USUAL_LATENCY: Duration = Duration::from_millis(5);
const STORM_INTERVAL: Duration = Duration::from_millis(400);

pub struct SavedBackup {
    rows: Backup,
    possible: Vec<Model>,
}

impl World<'_> {
    pub(super) fn begin_fault(&mut self, fault: Fault, pick: usize, lasts: Duration) -> Checked<()> {
        let index = pick % self.hosts.len();
        let node = self.hosts[index].clone();
        let name = node.name.as_str();
        let victim = self.victim(index, pick);
        // Mostly the one that leads.
        let controller = if pick < 192 { self.leader } else { pick % self.controllers.len() };
        let process = self.controllers[controller].process.clone();
        let controllers = self.controller_names();
        tracing::info!("fault: {fault:?} (on {name} where it applies), for {lasts:?}");
        match fault {
            Fault::Partition => controllers.for_each(|to| self.sim.partition(name, to)),
            Fault::PartitionFromHost => controllers.for_each(|to| self.sim.partition_oneway(name, to)),
            Fault::PartitionToHost => controllers.for_each(|to| self.sim.partition_oneway(to, name)),
            Fault::Stall => controllers.for_each(|to| self.sim.hold(name, to)),
            Fault::Delay => {
                for to in controllers {
                    self.sim.set_link_latency(name, to, (lasts / 5).min(Duration::from_secs(3)));
                }
            }
            Fault::ReconnectStorm => {
                self.endings.extend((0..8).map(|round| (elapsed() + STORM_INTERVAL * round, fault, index)))
            }
            Fault::IsolateHost => {
                self.begin_fault(Fault::Partition, index, lasts)?;
                node.host.lock().set_isolated(true);
                node.host.lock().set_lan_cable(Cable::Dead);
            }
            Fault::CutFromNetwork if self.is_on_lan => {
                let keeps_carrier = (pick / self.hosts.len()) % 2 == 1;
                node.host.lock().set_lan_cable(if keeps_carrier { Cable::Dead } else { Cable::Pulled });
            }
            Fault::CutFromNetwork => node.host.lock().set_isolated(true),
            Fault::Flapping => {
                for _ in 0..2 {
                    self.begin_fault(
                        Fault::Partition,
                        index,
                        Duration::from_millis(4_500) + lasts.min(Duration::from_secs(2)),
                    )?;
                    self.run_for(Duration::from_secs(7))?;
                }
            }
            Fault::AllHostsSilent => (0..self.hosts.len())
                .try_for_each(|index| self.begin_fault(Fault::Partition, index, lasts + lasts / 8 * index as u32))?,
            Fault::DeleteAgent => self.delete_agent(name)?,
            Fault::KillKeepalived => victim.into_iter().for_each(|id| node.host.lock().kill_keepalived(id)),
            Fault::CrashController => {
                return self.crash(Node::Controller(controller), lasts.min(Duration::from_secs(10)));
            }
            Fault::CrashAgent => return self.crash(Node::Host(index), lasts),
            Fault::RebootHost => {
                // Without power, nothing tells the controller that the links are gone.
                self.begin_fault(Fault::Partition, index, lasts)?;
                self.crash(Node::Host(index), lasts)?;
                for id in node.host.lock().traces() {
                    self.watch.host_was_damaged(id);
                }
                node.host.lock().reboot(pick < 128);
                node.host.lock().is_off = true;
            }
            Fault::PauseController => process.set_paused(true),
            Fault::CutFromDatabase => process.set_cut_off(true),
            Fault::DatabaseDown => self.disk.lock().sharing.is_down = true,
            Fault::SkewClock => process.set_clock_rate(if pick.is_multiple_of(2) { 95 } else { 105 }),
            Fault::PauseAgent => node.process.set_paused(true),
            Fault::JumpClocks => {
                let seconds = (i32::try_from(pick).unwrap_or_default() - 128) * 3_600;
                process.set_clock_error(seconds);
                node.process.set_clock_error(-seconds);
            }
            Fault::FullDisk => self.disk.lock().set_full(true).map_err(anyhow::Error::from)?,
            Fault::ReadOnlyDisk => self.disk.lock().set_read_only(true).map_err(anyhow::Error::from)?,
            Fault::FullHostDisk => node.host.lock().is_full = true,
            Fault::DamageOrder => {
                self.crash(Node::Host(index), lasts.min(Duration::from_secs(2)))?;
                node.host.lock().unreadable.extend(victim);
            }
            Fault::TakeBackup => self.take_backup()?,
            Fault::RestoreBackup => self.restore_backup(pick)?,
            Fault::EmptyDatabase => {
                reach(Situation::DatabaseEmptied);
                self.replace_store(&Backup::new(), vec![Model::default()])?;
            }
            Fault::KillProxy => victim.into_iter().for_each(|id| self.damage(index, id, |host| host.kill_proxy(id))),
            Fault::HangProxy => victim.into_iter().for_each(|id| self.damage(index, id, |host| host.hang_proxy(id))),
            Fault::FussyProxy => self.hosts.iter().for_each(|node| node.host.lock().proxies.fussy = true),
            Fault::DeleteNamespace => {
                if let Some(id) = victim {
                    self.damage(index, id, |host| host.delete_namespace_by_hand(id));
                }
            }
            Fault::DeleteLink => {
                let link = victim.and_then(|id| Some((id, node.host.lock().kernel.inspect(id).links.pop_first()?.0)));
                if let Some((id, name)) = link {
                    self.damage(index, id, |host| host.delete_link_by_hand(&name));
                }
            }
            Fault::Tamper => {
                // `pick` has chosen the host and the victim already.
                let tampering = Tampering::ALL[lasts.subsec_millis() as usize % Tampering::ALL.len()];
                if let Some(id) = victim {
                    tracing::info!("{tampering:?} for {id}");
                    self.damage(index, id, |host| host.tamper(id, tampering));
                }
            }
            Fault::FlipMemberHealth => {
                let flipped: BTreeSet<_> = (1..=7).filter(|byte| pick >> byte & 1 == 1).map(member_address).collect();
                for node in &self.hosts {
                    node.host.lock().flip_health(&flipped);
                }
            }
            Fault::Surge => node.host.lock().proxies.surges.extend(victim),
            Fault::MembersFailClients => {
                let failing: BTreeSet<_> = (1..=6).filter(|byte| pick >> byte & 1 == 1).map(member_address).collect();
                for node in &self.hosts {
                    node.host.lock().proxies.failing_members = failing.clone();
                }
                self.send_traffic();
            }
        }
        let is_on_controller = matches!(fault, Fault::PauseController | Fault::CutFromDatabase);
        self.endings.insert((elapsed() + lasts, fault, if is_on_controller { controller } else { index }));
        Ok(())
    }

    pub(super) fn end_fault(&mut self, fault: Fault, index: usize) -> Checked<()> {
        // The index is a controller's where the fault is.
        let node = self.hosts[index % self.hosts.len()].clone();
        let name = node.name.as_str();
        let controllers = self.controller_names();
        match fault {
            // turmoil keeps one state for a link, so what is held has to be let go in each case.
            Fault::Partition | Fault::PartitionFromHost | Fault::PartitionToHost | Fault::Stall => {
                for to in controllers {
                    self.sim.release(name, to);
                    self.sim.repair(name, to);
                }
            }
            Fault::Delay => controllers.for_each(|to| self.sim.set_link_latency(name, to, USUAL_LATENCY)),
            Fault::ReconnectStorm => self.controllers[0].reset_links.notify_waiters(),
            Fault::IsolateHost | Fault::CutFromNetwork => {
                node.host.lock().set_isolated(false);
                node.host.lock().set_lan_cable(Cable::Connected);
            }
            Fault::PauseController => self.controllers[index].process.set_paused(false),
            Fault::CutFromDatabase => {
                self.controllers[index].process.set_cut_off(false);
                self.disk.lock().deliver_delayed();
            }
            Fault::DatabaseDown => self.disk.lock().sharing.is_down = false,
            Fault::PauseAgent => node.process.set_paused(false),
            Fault::FullDisk => self.disk.lock().set_full(false).map_err(anyhow::Error::from)?,
            Fault::ReadOnlyDisk => self.disk.lock().set_read_only(false).map_err(anyhow::Error::from)?,
            Fault::FullHostDisk => node.host.lock().is_full = false,
            Fault::Surge => node.host.lock().proxies.surges.clear(),
            Fault::FussyProxy => self.hosts.iter().for_each(|node| node.host.lock().proxies.fussy = false),
            Fault::MembersFailClients => {
                for node in self.hosts.iter() {
                    node.host.lock().proxies.failing_members.clear();
                }
            }
            _ => return Ok(()),
        }
        tracing::info!("over: {fault:?} (on {name} where it applies)");
        Ok(())
    }

    fn controller_names(&self) -> impl Iterator<Item = &'static str> + use<> {
        CONTROLLERS.into_iter().take(self.controllers.len())
    }

    fn victim(&self, index: usize, pick: usize) -> Option<LoadBalancerId> {
        let held = self.hosts[index].host.lock().traces();
        held.iter().nth(pick / self.hosts.len() % held.len().max(1)).copied()
    }

    fn damage(&mut self, index: usize, id: LoadBalancerId, damage: impl FnOnce(&mut crate::io::sim::fakes::FakeHost)) {
        self.watch.host_was_damaged(id);
        self.hosts[index].host.lock().bird.damaged.insert(id, false);
        damage(&mut self.hosts[index].host.lock());
    }

    /// Nothing else is asked meanwhile, so that it is known which load balancers this may touch.
    fn delete_agent(&mut self, host: &str) -> Checked<()> {
        self.run_until(|world| world.clients.is_idle() && !world.audit_is_stale)?;
        let Some(agent) = self.client().and_then(|client| client.agents(&format!("host={host}")).pop()) else {
            return Ok(());
        };
        reach(Situation::AgentDeleted);
        self.watch.agent_is_deleted(&self.hosts);
        self.call(true, |_| Some(Call::delete_agent(&agent)))?;
        self.run_until(|world| world.clients.is_idle())
    }

    /// Only with no call under way is it known what a backup holds.
    fn take_backup(&mut self) -> Checked<()> {
        self.run_until(|world| world.clients.is_idle())?;
        let rows = self.stored()?;
        self.backups.push(SavedBackup { rows, possible: self.clients.possible().to_vec() });
        Ok(())
    }

    fn restore_backup(&mut self, pick: usize) -> Checked<()> {
        let Some(backup) = self.backups.get(pick % self.backups.len().max(1)) else { return self.take_backup() };
        reach(Situation::BackupRestored);
        self.replace_store(&backup.rows.clone(), backup.possible.clone())
    }

    fn replace_store(&mut self, rows: &Backup, possible: Vec<Model>) -> Checked<()> {
        self.crash_controllers(Duration::from_millis(500))?;
        self.disk.lock().restore(rows)?;
        let of_kind = |wanted: Kind| rows.iter().filter(move |[kind, ..]| kind == wanted.0);
        // The host that a tombstone names lets go, whatever has been put there since.
        for [_, _, json] in of_kind(Leftover::KIND) {
            let tombstone = serde_json::from_str::<Leftover>(json).ok().filter(|leftover| !leftover.is_orphan());
            if let Some(tombstone) = tombstone {
                self.watch.excuse(tombstone.load_balancer);
            }
        }
        // So does the host of a successor that is called off, though that copy may have taken over since.
        for [_, _, json] in of_kind(LoadBalancer::KIND) {
            let moving = serde_json::from_str::<LoadBalancer>(json).ok().filter(LoadBalancer::is_moving);
            if let Some(moving) = moving {
                self.watch.excuse(moving.id);
            }
        }
        let backed_up = of_kind(LoadBalancer::KIND).filter_map(|[_, id, _]| Id::parse(id)).collect();
        self.watch.store_was_replaced(&self.hosts, &possible, &backed_up);
        self.clients.reset_to(possible);
        Ok(())
    }
}
