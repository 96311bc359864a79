//! Which job is next, and which tasks may run side by side.
//!
//! Tasks on different links run together, so one that is slow or stuck holds up only what depends on it.
//! A job that cannot start is parked until the one thing that it waits for is over.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::SwitchTask;
use crate::protocol::{LinkName, Owner, PortRules, Site};

/// A filter with more rules and addresses than this takes nftables noticeably longer than an empty one.
const SMALL_FILTER: usize = 256;

/// In the order in which they are started.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    Recall,
    OutdatedMark,
    Survey,
    MacFilter,
    Look(LinkName),
    /// Compares a link with what is wanted.
    Check(Rank, LinkName),
    Remember,
}

/// A port's carrier promises that all it needs is there, so that comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Bridge,
    Exit,
    Router,
    Port,
}

/// What a task works on. Each has one task at a time, so this also tells whose result has come.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    AllLinks,
    MacFilter,
    WiringFile,
    OutdatedMark,
    Link(LinkName),
}

impl SwitchTask {
    pub fn target(&self) -> Target {
        match (self, self.subject()) {
            (_, Some(link)) => Target::Link(link.clone()),
            (Self::SetFence(_), None) => Target::MacFilter,
            (Self::Remember(_), None) => Target::WiringFile,
            (Self::MarkOutdated(_), None) => Target::OutdatedMark,
            (_, None) => Target::AllLinks,
        }
    }
}

impl Job {
    pub fn target(&self) -> Target {
        match self {
            Self::Recall | Self::Survey => Target::AllLinks,
            Self::MacFilter => Target::MacFilter,
            Self::Look(link) | Self::Check(_, link) => Target::Link(link.clone()),
            Self::Remember => Target::WiringFile,
            Self::OutdatedMark => Target::OutdatedMark,
        }
    }
}

/// Each kind of task has room of its own, so that those which a tenant can make slow or many crowd out no others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Queue {
    /// Looking at links, making them and plugging them in.
    Links,
    Probes,
    Routers,
    /// Sites of ports that wait for their carrier.
    NewSites,
    ChangedSites,
    LargeFilters,
    /// Sites whose last task failed, and which may hang again.
    Retries,
}

impl Queue {
    const ALL: [Self; 7] = [
        Self::Links,
        Self::Probes,
        Self::Routers,
        Self::NewSites,
        Self::ChangedSites,
        Self::LargeFilters,
        Self::Retries,
    ];

    fn most_running(self) -> usize {
        match self {
            // A probe only listens.
            Self::Probes => 32,
            Self::Links | Self::NewSites => 16,
            Self::Routers | Self::ChangedSites | Self::LargeFilters | Self::Retries => 8,
        }
    }

    /// `None` for the tasks of the whole host, of which there is one of each kind.
    pub fn of(task: &SwitchTask, is_up: bool, has_failed: bool) -> Option<Self> {
        let is_large =
            |site: &Site| matches!(&site.rules, Some(PortRules::Filter(filter)) if filter.entries() > SMALL_FILTER);
        task.subject()?;
        Some(match task {
            SwitchTask::WireIfUnclaimed { .. } => Self::Probes,
            SwitchTask::Fit(..) | SwitchTask::Unfit(..) if has_failed => Self::Retries,
            SwitchTask::Fit(_, site) if matches!(site.owner, Owner::Router(_)) => Self::Routers,
            SwitchTask::Fit(_, site) if is_large(site) => Self::LargeFilters,
            SwitchTask::Fit(..) if !is_up => Self::NewSites,
            SwitchTask::Fit(..) | SwitchTask::Unfit(..) => Self::ChangedSites,
            _ => Self::Links,
        })
    }
}

/// Something that a task may make or delete beside its own link, and so must have to itself.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lock {
    Bridge(LinkName),
    Namespace(Owner),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wait {
    Target(Target),
    Lock(Lock),
    RequestBudget(Queue),
}

#[derive(Debug)]
pub struct Running {
    pub job: Job,
    pub task: SwitchTask,
    pub queue: Option<Queue>,
    pub lock: Option<Lock>,
}

#[derive(Debug, Default)]
pub struct Schedule {
    due: BTreeSet<Job>,
    parked: BTreeMap<Job, Wait>,
    /// The parked jobs in the order of their coming. It may still list one that has moved on.
    waiting: BTreeMap<Wait, VecDeque<Job>>,
    running: BTreeMap<Target, Running>,
}

impl Schedule {
    pub fn add(&mut self, job: Job) {
        self.due.insert(job);
    }

    /// Says whether it was due.
    pub fn withdraw(&mut self, job: &Job) -> bool {
        self.due.remove(job)
    }

    /// The caller must [park](Self::park), [start](Self::start) or [drop](Self::drop_chore) it.
    pub fn next(&mut self) -> Option<Job> {
        self.due.pop_first().or_else(|| Queue::ALL.into_iter().find_map(|queue| self.next_in(queue)))
    }

    fn next_in(&mut self, queue: Queue) -> Option<Job> {
        let wait = Wait::RequestBudget(queue);
        while self.waiting.contains_key(&wait) && self.has_room(queue) {
            let Some(job) = self.waiting.get_mut(&wait)?.pop_front() else {
                self.waiting.remove(&wait);
                break;
            };
            if self.parked.get(&job) == Some(&wait) {
                self.parked.remove(&job);
                return Some(job);
            }
        }
        None
    }

    /// One that already waits for this keeps its place.
    pub fn park(&mut self, job: Job, wait: Wait) {
        if self.parked.insert(job.clone(), wait.clone()).as_ref() != Some(&wait) {
            self.waiting.entry(wait).or_default().push_back(job);
        }
    }

    /// Says whether the task has started. Otherwise its job is parked, and will be looked at afresh.
    pub fn start(&mut self, running: Running) -> bool {
        let is_held = |lock: &Lock| self.running.values().any(|other| other.lock.as_ref() == Some(lock));
        let wait = match (&running.lock, running.queue) {
            (Some(lock), _) if is_held(lock) => Wait::Lock(lock.clone()),
            (_, Some(queue)) if !self.has_room(queue) => Wait::RequestBudget(queue),
            _ => {
                self.parked.remove(&running.job);
                self.running.insert(running.task.target(), running);
                return true;
            }
        };
        self.park(running.job, wait);
        false
    }

    /// For one that needs no task.
    pub fn drop_job(&mut self, job: &Job) {
        self.parked.remove(job);
        self.release(Wait::Target(job.target()));
    }

    pub fn finish(&mut self, target: &Target) -> Option<Running> {
        let running = self.running.remove(target)?;
        self.release(Wait::Target(target.clone()));
        if let Some(lock) = &running.lock {
            self.release(Wait::Lock(lock.clone()));
        }
        Some(running)
    }

    fn release(&mut self, wait: Wait) {
        for job in self.waiting.remove(&wait).unwrap_or_default() {
            if self.parked.get(&job) == Some(&wait) {
                self.parked.remove(&job);
                self.due.insert(job);
            }
        }
    }

    fn has_room(&self, queue: Queue) -> bool {
        self.running.values().filter(|running| running.queue == Some(queue)).count() < queue.most_running()
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.parked.is_empty()
    }

    pub fn is_running(&self, target: &Target) -> bool {
        self.running.contains_key(target)
    }

    pub fn is_parked(&self, job: &Job) -> bool {
        self.parked.contains_key(job)
    }

    pub fn busy_links(&self) -> BTreeSet<LinkName> {
        self.running.values().filter_map(|running| running.task.subject().cloned()).collect()
    }

    /// A survey that starts now sees all that these would have, but for links that are being changed.
    pub fn drop_looks(&mut self) {
        let looks = self.due.iter().filter(|job| matches!(job, Job::Look(_)));
        let needless: Vec<Job> = looks.filter(|look| !self.is_running(&look.target())).cloned().collect();
        for look in needless {
            self.due.remove(&look);
            self.drop_job(&look);
        }
    }
}
