//! Making one owner's load balancer what it asks for, one call at a time.

use std::mem::discriminant;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::Settings;
use super::addresses::{Subnet, Vip};
use super::calls::{Answer, Call, LoadBalancerView, is_held_by_an_orphan, refused_address};
use super::cluster::Reference;
use super::conditions::Problem;
use super::existing::Existing;
use super::owner::{Request, tags};
use super::readiness::{ADDRESS_NOT_USABLE, REFUSED, Readiness, TOLERATED_OUTAGE, UNREACHABLE, unreachable};
use crate::model::ProvisioningStatus;
use crate::time::{Backoff, Uptime};

/// An address is given up once it has been refused for this long. Until then the old load balancer may still be going.
const ADDRESS_PATIENCE: Duration = Duration::from_secs(3);
/// Between two looks at whether other owners have their addresses.
const TURN_PAUSE: Duration = Duration::from_millis(50);

#[derive(Debug, Default, PartialEq)]
pub enum Goal {
    Serve(Box<Request>),
    /// The owner cannot be followed just now, so its load balancer stays as it is.
    #[default]
    Keep,
    /// The owner is being deleted, or wants no load balancer of lbaasd's.
    Remove,
    /// The watch does not know the owner.
    RemoveIfOwnerIsGone,
}

/// What all load balancers depend on.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub settings: &'a Settings,
    pub subnets: &'a [Subnet],
    pub now: Uptime,
}

#[derive(Debug, Default)]
enum Known {
    #[default]
    Absent,
    /// A list has to tell, as after a create that had no answer.
    Unsure,
    Existing(Box<Existing>),
}

/// It is made again only after a pause. Any other call is made at once.
#[derive(Debug)]
struct FailedCall {
    call: Call,
    problem: Option<Problem>,
    since: Uptime,
    backoff: Backoff,
    retry_at: Uptime,
}

#[derive(Debug, Default)]
pub struct Progress {
    pub goal: Goal,
    known: Known,
    under_way: Option<Call>,
    failed: Option<FailedCall>,
    /// How many idempotency keys have made load balancers that are gone. Every replica counts these from zero.
    spent_keys: u32,
    /// Those that its load balancer last had. The watch may not show them in the status yet.
    last_addresses: Vec<IpAddr>,
    /// Published addresses that lbaasd has refused to give again.
    lost: Vec<IpAddr>,
    owner_is_gone: bool,
}

pub enum Step {
    Call(Call),
    WaitUntil(Uptime),
    /// Until the goal changes, or a listing shows something new.
    Rest,
}

impl Progress {
    /// For a load balancer that a listing has shown.
    pub fn of(view: LoadBalancerView, now: Uptime) -> Self {
        Self {
            last_addresses: view.addresses(),
            known: Known::Existing(Existing::new(view, now).into()),
            ..Self::default()
        }
    }

    /// Whether there is certainly no load balancer.
    pub fn is_absent(&self) -> bool {
        matches!(self.known, Known::Absent) && self.under_way.is_none()
    }

    pub fn is_made_or_refused(&self) -> bool {
        let problem = self.failed.as_ref().and_then(|it| it.problem.as_ref());
        self.existing().is_some() || problem.is_some_and(|it| it.reason != UNREACHABLE)
    }

    pub fn request(&self) -> Option<&Request> {
        if let Goal::Serve(request) = &self.goal { Some(request) } else { None }
    }

    fn existing(&self) -> Option<&Existing> {
        if let Known::Existing(existing) = &self.known { Some(existing) } else { None }
    }

    /// A listing may be older than the last answer, so it only says when to read again. Returns whether it has.
    pub fn compare_with_listing(&mut self, listed: &[LoadBalancerView], now: Uptime) -> bool {
        match &mut self.known {
            Known::Absent if !listed.is_empty() && self.under_way.is_none() => self.known = Known::Unsure,
            Known::Existing(existing) if !listed.iter().any(|it| existing.agrees_with(it, now)) => {
                existing.read_again_at = Some(now)
            }
            _ => return false,
        }
        true
    }

    /// With `has_reservations`, some owners are about to ask for addresses that lbaasd might give to one that takes any.
    pub fn next_step(&mut self, owner: &Reference, context: Context, has_reservations: bool) -> Step {
        let now = context.now;
        let retry_at = match self.needed_call(owner, context) {
            Some(Call::Create { vips, .. }) if has_reservations && vips.iter().all(|it| it.address.is_none()) => {
                Some(now + TURN_PAUSE)
            }
            Some(call) => match &self.failed {
                Some(failed) if call.repeats(&failed.call) && now < failed.retry_at => Some(failed.retry_at),
                _ => return Step::Call(self.under_way.insert(call).clone()),
            },
            None => {
                self.failed = None;
                None
            }
        };
        // Keys expire, so a count that has waited could differ from the one that another replica arrives at.
        self.spent_keys = 0;
        let times = [retry_at, self.existing().and_then(|it| it.read_again_at), self.waits_for_endpoints_until()];
        times.into_iter().flatten().filter(|at| now < *at).min().map_or(Step::Rest, Step::WaitUntil)
    }

    fn needed_call(&self, owner: &Reference, context: Context) -> Option<Call> {
        let existing = match &self.known {
            Known::Existing(existing) => existing,
            Known::Unsure => return Some(Call::Find(tags(&context.settings.cluster, owner))),
            Known::Absent => {
                // Its owner is told of a lost address first.
                let request = self.request().filter(|_| self.newly_lost().is_none())?;
                let vips = self.vips(request, context).ok()?;
                let key = format!("kubernetes-{}-{}-{}", context.settings.cluster.0, owner.uid.0, self.spent_keys);
                return Some(Call::Create { wanted: request.wanted.for_vips(&vips), vips, key });
            }
        };
        let id = existing.view.id;
        match &self.goal {
            _ if existing.read_again_at.is_some_and(|at| at <= context.now) => Some(Call::Show(id)),
            _ if existing.view.provisioning_status == ProvisioningStatus::PendingDelete => None,
            Goal::Keep => None,
            Goal::RemoveIfOwnerIsGone if !self.owner_is_gone => Some(Call::CheckOwner),
            Goal::RemoveIfOwnerIsGone | Goal::Remove => Some(Call::Delete(id)),
            Goal::Serve(request) => self.needed_change(existing, request, context),
        }
    }

    /// VIPs cannot be changed, so other ones take a new load balancer. A dry run keeps a mistake from costing the old.
    fn needed_change(&self, existing: &Existing, request: &Request, context: Context) -> Option<Call> {
        let view = &existing.view;
        let new_vips = self.vips(request, context).ok().filter(|vips| !view.has_exactly(vips));
        let mut wanted = request.wanted.for_families(&view.families());
        if new_vips.is_some() {
            // These may be possible only in the new subnet.
            let wanted = Arc::make_mut(&mut wanted);
            (wanted.topology, wanted.copies) = (None, None);
        }
        if existing.applied.as_ref() != Some(&wanted) {
            return Some(Call::Update(view.id, wanted));
        }
        let mut vips = new_vips?;
        for vip in &mut vips {
            // The dry run would find it in use.
            vip.address.take_if(|address| view.addresses().contains(address));
        }
        Some(match existing.replaceable_by.as_ref() == Some(&vips) {
            true => Call::Delete(view.id),
            false => Call::TryCreate { wanted: request.wanted.for_vips(&vips), vips },
        })
    }

    /// A load balancer that exists stays where it is, unless its owner asks for something else.
    fn vips(&self, request: &Request, Context { settings, subnets, .. }: Context) -> Result<Vec<Vip>, String> {
        let addresses = &request.addresses;
        if let Some(Existing { view, .. }) = self.existing() {
            return addresses.for_existing(&view.families()).vips(
                subnets,
                &view.subnet().to_string(),
                &view.addresses(),
            );
        }
        let kept = Vec::from_iter(
            self.last_addresses.iter().chain(&addresses.published).copied().filter(|it| !self.lost.contains(it)),
        );
        addresses.vips(subnets, &settings.subnet, &kept)
    }

    pub fn answered(&mut self, answer: Answer, now: Uptime) {
        let Some(call) = self.under_way.take() else { return };
        let problem = match answer {
            Answer::Refused(words) => Some(self.refused(&call, &words, now)),
            Answer::Failed(words) => {
                if matches!(call, Call::Create { .. }) {
                    self.known = Known::Unsure;
                }
                Some(unreachable(&words))
            }
            Answer::Changed | Answer::OwnerExists => None,
            // It is only a step on the way to a create, and so ends no failure.
            Answer::KeyUsed => {
                self.spent_keys += 1;
                self.known = Known::Unsure;
                return;
            }
            success => {
                self.failed.take_if(|failed| discriminant(&failed.call) == discriminant(&call));
                return self.succeeded(call, success, now);
            }
        };
        let reason = |problem: &Option<Problem>| problem.as_ref().map(|it| it.reason);
        let earlier = self.failed.take().filter(|it| reason(&it.problem) == reason(&problem));
        let (since, mut backoff) = earlier.map_or((now, Backoff::default()), |it| (it.since, it.backoff));
        let retry_at = now + backoff.next_pause();
        self.failed = Some(FailedCall { call, problem, since, backoff, retry_at });
    }

    fn succeeded(&mut self, call: Call, answer: Answer, now: Uptime) {
        match (answer, call, &mut self.known) {
            (Answer::OwnerIsGone, ..) => self.owner_is_gone = true,
            (Answer::Absent, Call::Find(_), known) => *known = Known::Absent,
            // A 404 may come from a proxy on the way, but a list does not.
            (Answer::Absent, _, known) => *known = Known::Unsure,
            (Answer::Found(view), call, _) => self.learn(view, call, now),
            (_, Call::TryCreate { vips, .. }, Known::Existing(existing)) => existing.replaceable_by = Some(vips),
            (_, Call::Delete(_), Known::Existing(existing)) => existing.read_again_at = Some(now),
            _ => {}
        }
    }

    fn learn(&mut self, view: LoadBalancerView, call: Call, now: Uptime) {
        self.spent_keys = 0;
        self.lost.clear();
        self.last_addresses = view.addresses();
        let mut existing = match std::mem::take(&mut self.known) {
            Known::Existing(existing) => existing,
            _ => Existing::new(view.clone(), now).into(),
        };
        existing.was_read(view, now);
        if let Call::Create { wanted, .. } | Call::Update(_, wanted) = call {
            existing.was_written(wanted, now);
        }
        self.known = Known::Existing(existing);
    }

    fn refused(&mut self, call: &Call, words: &str, now: Uptime) -> Problem {
        let message = format!("lbaasd has refused the load balancer: {words}. That is tried again.");
        let refused = match call {
            Call::Create { vips, .. } | Call::TryCreate { vips, .. } => refused_address(vips, words),
            _ => None,
        };
        let Some(address) = refused else { return Problem::new(REFUSED, message) };
        if self.existing().is_none() {
            // It may be in use by this owner's own load balancer.
            self.known = Known::Unsure;
        }
        let is_lasting =
            self.failed.as_ref().is_some_and(|it| call.repeats(&it.call) && now.since(it.since) >= ADDRESS_PATIENCE);
        if is_lasting && !is_held_by_an_orphan(words) && !self.lost.contains(&address) {
            self.lost.push(address);
        }
        Problem::new(ADDRESS_NOT_USABLE, message)
    }

    fn waits_for_endpoints_until(&self) -> Option<Uptime> {
        self.existing().filter(|_| self.request().is_some_and(|it| it.awaits_endpoints))?.waits_for_endpoints_until()
    }

    /// `None` while work is under way that should end soon. Then the owner's status stays as it is.
    pub fn readiness(&self, context: Context) -> Option<Readiness<'_>> {
        let vips = self.request().map(|request| self.vips(request, context)).transpose();
        let problem = self.newly_lost().or_else(|| self.lasting_failure(context.now));
        let problem = problem.or_else(|| vips.as_ref().err().map(|words| Problem::new(ADDRESS_NOT_USABLE, words)));
        let applied = match problem.or_else(|| self.existing()?.problem(context.now)) {
            Some(problem) => Err(problem),
            None => Ok(self.as_asked(&vips.ok()??, context.now)?),
        };
        let is_lost = |address: &IpAddr| match self.existing() {
            Some(existing) => !existing.view.addresses().contains(address),
            None => self.lost.contains(address),
        };
        let published = self.request().into_iter().flat_map(|request| &request.addresses.published);
        Some(Readiness { applied, lost: published.copied().filter(is_lost).collect() })
    }

    /// For an address that the status still shows.
    fn newly_lost(&self) -> Option<Problem> {
        let address = self.request()?.addresses.published.iter().find(|it| self.lost.contains(it))?;
        Some(Problem::new(
            ADDRESS_NOT_USABLE,
            format!("It has lost the address {address}, which lbaasd refuses to give it."),
        ))
    }

    fn lasting_failure(&self, now: Uptime) -> Option<Problem> {
        let FailedCall { call, problem, since, .. } = self.failed.as_ref()?;
        // The owner may have mended what was refused.
        let is_superseded =
            self.under_way.as_ref().is_some_and(|it| discriminant(it) == discriminant(call) && !it.repeats(call));
        problem
            .clone()
            .filter(|it| if it.reason == UNREACHABLE { now.since(*since) >= TOLERATED_OUTAGE } else { !is_superseded })
    }

    /// The load balancer, once nothing is left to do or to wait for.
    fn as_asked(&self, vips: &[Vip], now: Uptime) -> Option<&LoadBalancerView> {
        let existing = self.existing().filter(|it| it.is_settled(now) && it.view.has_exactly(vips))?;
        let is_applied = existing.applied == Some(self.request()?.wanted.for_vips(vips));
        (is_applied && self.waits_for_endpoints_until().is_none_or(|end| end <= now)).then_some(&existing.view)
    }
}
