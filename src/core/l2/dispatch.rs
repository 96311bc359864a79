//! Starting the jobs that are due, each once all that it depends on is in place.

use super::schedule::{Lock, Queue, Wait};
use super::*;

impl L2Agent {
    pub(super) fn start_tasks(&mut self) {
        while !self.is_paused()
            && (!planted!(OneSwitchTaskAtATime) || self.schedule.busy_links().is_empty())
            && let Some(job) = self.schedule.next()
        {
            if let Some(target) = self.awaited_by(&job) {
                self.schedule.park(job, Wait::Target(target));
                continue;
            }
            let Some(task) = self.task_for(job.clone()) else {
                self.failures.remove(&job.target());
                self.schedule.drop_job(&job);
                continue;
            };
            let is_up = task.subject().and_then(|link| self.links.get(link)).is_some_and(|link| link.up);
            let queue = Queue::of(&task, is_up, self.failures.contains_key(&task.target()));
            let lock = self.lock_for(&task);
            if self.schedule.start(Running { job, task: task.clone(), queue, lock }) {
                self.effects.push(AgentEffect::Run(task));
            }
        }
    }

    /// No link is judged while a survey may tell otherwise, nor probed for before the remembered fence is up.
    /// None is changed while the file is being marked as outdated.
    fn is_paused(&self) -> bool {
        self.schedule.is_running(&Target::AllLinks)
            || self.schedule.is_running(&Target::OutdatedMark)
            || self.knowledge == WiringState::Remembered && self.schedule.is_running(&Target::MacFilter)
    }

    /// Jobs come in their order, so any that this one depends on is done, running or parked by now.
    fn awaited_by(&self, job: &Job) -> Option<Target> {
        let own = job.target();
        if self.schedule.is_running(&own) {
            return Some(own);
        }
        let Job::Check(rank, name) = job else { return None };
        if self.schedule.is_idle() {
            return None;
        }
        if self.schedule.is_parked(&Job::Look(name.clone())) {
            return Some(own);
        }
        let is_unsettled = |(rank, link): &(Rank, LinkName)| {
            self.schedule.is_running(&Target::Link(link.clone()))
                || self.schedule.is_parked(&Job::Look(link.clone()))
                || self.schedule.is_parked(&Job::Check(*rank, link.clone()))
        };
        self.wanted.prerequisites(*rank, name).into_iter().find(is_unsettled).map(|(_, link)| Target::Link(link))
    }

    fn lock_for(&self, task: &SwitchTask) -> Option<Lock> {
        match task {
            SwitchTask::Fit(_, site) => Some(Lock::Namespace(site.owner)),
            SwitchTask::Unfit(_, owner) => Some(Lock::Namespace(*owner)),
            SwitchTask::SetBridge(bridge, _)
            | SwitchTask::DeleteBridgeIfEmpty(bridge)
            | SwitchTask::SetExit { bridge, .. } => Some(Lock::Bridge(bridge.clone())),
            SwitchTask::Wire { plug, .. } if !self.links.get(&plug.bridge).is_some_and(|bridge| bridge.up) => {
                Some(Lock::Bridge(plug.bridge.clone()))
            }
            _ => None,
        }
    }
}
