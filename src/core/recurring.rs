//! The machine that paces work which is done again and again, such as lookups and orders for certificates.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::machine::Machine;
use crate::model::ProjectId;
use crate::time::{Now, Uptime};

/// What is wanted may also depend on the date.
const LOOK_EVERY: Duration = Duration::from_secs(10);

/// A project runs at most this fraction of the tasks, so that its slow ones leave room for other projects'.
const PROJECT_SHARE: usize = 4;

pub trait OfProject {
    fn project(&self) -> &ProjectId;
}

impl OfProject for ProjectId {
    fn project(&self) -> &ProjectId {
        self
    }
}

pub enum RecurringInput<Task> {
    /// All that the records ask for now, or `None` while the controller does not lead. It is also the tick.
    Wanted(Option<BTreeSet<Task>>),
    /// If it is still wanted after the pause, it starts again.
    Ended { task: Task, pause: Duration },
}

#[derive(Debug, PartialEq, Eq)]
pub enum RecurringEffect<Task> {
    Start(Task),
    /// Another controller may be leading.
    StopAll,
}

pub struct Recurring<Task> {
    at_once: usize,
    now: Uptime,
    running: BTreeSet<Task>,
    paused_until: BTreeMap<Task, Uptime>,
}

impl<Task: OfProject + Ord + Clone> Recurring<Task> {
    pub fn new(at_once: usize) -> Self {
        Self { at_once, now: Uptime::default(), running: BTreeSet::new(), paused_until: BTreeMap::new() }
    }

    fn on_wanted(&mut self, wanted: BTreeSet<Task>) -> Vec<RecurringEffect<Task>> {
        self.paused_until.retain(|task, _| wanted.contains(task));
        let is_due =
            |task: &Task| !self.running.contains(task) && self.paused_until.get(task).is_none_or(|at| *at <= self.now);
        let mut due = Vec::from_iter(wanted.into_iter().filter(is_due));
        // New ones come first, and then those that have waited longest.
        due.sort_by_key(|task| self.paused_until.get(task).copied());
        let mut counts = BTreeMap::<ProjectId, usize>::new();
        let mut count = |task: &Task| *counts.entry(task.project().clone()).and_modify(|it| *it += 1).or_insert(1);
        for task in &self.running {
            count(task);
        }
        due.retain(|task| count(task) <= self.at_once.div_ceil(PROJECT_SHARE));
        due.truncate(self.at_once.saturating_sub(self.running.len()));
        self.running.extend(due.iter().cloned());
        due.into_iter().map(RecurringEffect::Start).collect()
    }
}

impl<Task: OfProject + Ord + Clone> Machine for Recurring<Task> {
    type Input = RecurringInput<Task>;
    type Effect = RecurringEffect<Task>;

    fn handle(&mut self, now: Now, input: Self::Input) -> Vec<Self::Effect> {
        self.now = now.uptime;
        match input {
            RecurringInput::Wanted(Some(wanted)) => self.on_wanted(wanted),
            RecurringInput::Wanted(None) => {
                self.running.clear();
                self.paused_until.clear();
                vec![RecurringEffect::StopAll]
            }
            RecurringInput::Ended { task, pause } => {
                self.running.remove(&task);
                self.paused_until.insert(task, now.uptime + pause);
                Vec::new()
            }
        }
    }

    /// What is overdue already waits for a task to end.
    fn deadline(&self) -> Option<Uptime> {
        self.paused_until.values().copied().filter(|at| *at > self.now).chain([self.now + LOOK_EVERY]).min()
    }
}

#[cfg(test)]
mod tests {
    use super::RecurringEffect::*;
    use super::*;
    use crate::testing::at;

    static PROJECTS: std::sync::LazyLock<Vec<ProjectId>> =
        std::sync::LazyLock::new(|| (0..4).map(|number| uuid::Uuid::from_u128(number).into()).collect());

    /// Its last digit is its project.
    impl OfProject for usize {
        fn project(&self) -> &ProjectId {
            &PROJECTS[self % 10]
        }
    }

    #[test]
    fn one_project_leaves_room_for_the_others() {
        let mut machine = Recurring::<usize>::new(8);
        let wanted =
            |more: &[usize]| RecurringInput::Wanted(Some((0..9).map(|it| it * 10).chain(more.to_vec()).collect()));
        assert_eq!(machine.handle(at(0), wanted(&[])), [Start(0), Start(10)]);
        assert_eq!(machine.handle(at(1), wanted(&[91])), [Start(91)]);
    }

    #[test]
    fn tasks_take_turns_and_wait_out_their_pauses() {
        let mut machine = Recurring::<usize>::new(2);
        let wanted = || RecurringInput::Wanted(Some([1, 2, 3].into()));
        assert_eq!(machine.handle(at(0), wanted()), [Start(1), Start(2)]);
        assert_eq!(machine.handle(at(0), wanted()), []);
        for (task, seconds) in [(1, 0), (2, 5)] {
            machine.handle(at(1), RecurringInput::Ended { task, pause: Duration::from_secs(seconds) });
        }
        assert_eq!(machine.handle(at(1), wanted()), [Start(3), Start(1)]);
        machine.handle(at(2), RecurringInput::Ended { task: 3, pause: Duration::from_secs(60) });
        assert_eq!((machine.handle(at(5), wanted()), machine.deadline()), (vec![], Some(at(6).uptime)));
        assert_eq!(machine.handle(at(6), wanted()), [Start(2)]);

        assert_eq!(machine.handle(at(7), RecurringInput::Wanted(None)), [StopAll]);
        assert_eq!(machine.handle(at(8), wanted()), [Start(1), Start(2)]);
    }
}
