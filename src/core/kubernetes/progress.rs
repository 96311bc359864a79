//! Making one owner's load balancer what it asks for, one call at a time.

use std::mem::discriminant;
use std::net::IpAddr;
use std::time::Duration;

use super::Settings;
use super::addresses::{Subnet, Vip};
use super::calls::{Answer, Call, Found};
use super::cluster::Reference;
use super::conditions::Problem;
use super::owner::{Request, tags};
use super::report::{ADDRESS_NOT_USABLE, IN_ERROR, PENDING, REFUSED, Report, UNREACHABLE};
use super::wanted::Wanted;
use crate::model::ProvisioningStatus;
use crate::plugin::ServingStatus;
use crate::time::{Backoff, Uptime};

/// A pending load balancer is read again after a third of the time that it has taken so far, within these bounds.
const POLL: [Duration; 2] = [Duration::from_millis(3), Duration::from_secs(1)];
/// Its owner is told of a change that is pending for longer.
const PATIENCE: Duration = Duration::from_secs(10);
/// And of calls that have had no answer for this long, which covers a restart of lbaasd.
pub const TOLERATED_OUTAGE: Duration = Duration::from_secs(3);
/// For how long a new load balancer's Service is expected to get its first EndpointSlice.
const ENDPOINTS_TIME: Duration = Duration::from_secs(2);
/// A reason whose words alone have changed is read again after this.
const REASON_LIFE: Duration = Duration::from_secs(60);

#[derive(Debug, Default, PartialEq)]
pub enum Goal {
    Serve(Request),
    /// The owner cannot be followed just now, so its load balancer stays as it is.
    #[default]
    Leave,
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
    Present(Present),
}

/// What is remembered of a load balancer for as long as it exists.
#[derive(Debug)]
struct Present {
    found: Found,
    first_read_at: Uptime,
    read_at: Uptime,
    read_again_at: Option<Uptime>,
    /// What it was last made to be, unless its generation has changed since.
    applied: Option<Wanted>,
    changed_at: Uptime,
    pending_since: Option<Uptime>,
    /// The VIPs of a successor that has passed a dry run.
    replaceable_by: Option<Vec<Vip>>,
}

/// A call that is made again only after a pause. Any other is made at once.
#[derive(Debug)]
struct Failure {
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
    failure: Option<Failure>,
    /// How many idempotency keys have made load balancers that are gone. Every replica counts these from zero.
    spent_keys: u32,
    /// Published addresses that lbaasd has refused to give again.
    lost: Vec<IpAddr>,
    owner_is_gone: bool,
}

impl Progress {
    /// For a load balancer that a listing has shown.
    pub fn of(found: Found, now: Uptime) -> Self {
        let mut progress = Self::default();
        progress.learn(found, None, now);
        progress
    }

    /// Whether there is certainly no load balancer.
    pub fn is_absent(&self) -> bool {
        matches!(self.known, Known::Absent) && self.under_way.is_none()
    }

    /// A listing may be older than the last answer, so it only says when to read again. Returns whether it has.
    pub fn compare_with_listing(&mut self, listed: &[Found], now: Uptime) -> bool {
        match &mut self.known {
            Known::Absent if !listed.is_empty() && self.under_way.is_none() => self.known = Known::Unsure,
            Known::Present(present) => {
                let is_old = now.since(present.read_at) >= REASON_LIFE;
                let is_current =
                    |it: &Found| if is_old { *it == present.found } else { !it.differs_from(&present.found) };
                if listed.iter().any(|it| it.id == present.found.id && is_current(it)) {
                    return false;
                }
                present.read_again_at = Some(now);
            }
            _ => return false,
        }
        true
    }

    /// The call to make now, or else when to ask again.
    pub fn next_call(&mut self, owner: &Reference, context: Context) -> Result<Call, Option<Uptime>> {
        let read_again_at = self.present().and_then(|present| present.read_again_at);
        let Some(call) = self.needed_call(owner, context) else {
            self.failure = None;
            return Err(read_again_at.into_iter().chain(self.awaits_endpoints_until(context.now)).min());
        };
        if let Some(failure) = self.failure.as_ref().filter(|it| it.call == call && context.now < it.retry_at) {
            let sooner = read_again_at.filter(|at| context.now < *at && *at < failure.retry_at);
            return Err(sooner.or(Some(failure.retry_at)));
        }
        Ok(self.under_way.insert(call).clone())
    }

    fn needed_call(&self, owner: &Reference, context: Context) -> Option<Call> {
        let present = match (&self.known, &self.goal) {
            (Known::Present(present), _) => present,
            (Known::Unsure, _) => return Some(Call::Find(tags(&context.settings.cluster, owner))),
            (Known::Absent, Goal::Serve(request)) => {
                let vips = self.vips(request, context).ok()?;
                let key = format!("kubernetes-{}-{}-{}", context.settings.cluster.0, owner.uid.0, self.spent_keys);
                return Some(Call::Create { wanted: request.wanted.for_vips(&vips), vips, key });
            }
            (Known::Absent, _) => return None,
        };
        let id = present.found.id;
        if present.read_again_at.is_some_and(|at| at <= context.now) {
            return Some(Call::Show(id));
        }
        match &self.goal {
            _ if present.found.provisioning_status == ProvisioningStatus::PendingDelete => None,
            Goal::Leave => None,
            Goal::RemoveIfOwnerIsGone if !self.owner_is_gone => Some(Call::CheckOwner),
            Goal::RemoveIfOwnerIsGone | Goal::Remove => Some(Call::Delete(id)),
            Goal::Serve(request) => {
                let wanted = request.wanted.for_families(&present.found.families());
                if present.applied.as_ref() != Some(&wanted) {
                    return Some(Call::Update(id, wanted));
                }
                let vips = self.vips(request, context).ok().filter(|vips| !present.found.has_exactly(vips))?;
                Some(present.replacement_step(request, vips))
            }
        }
    }

    /// A load balancer that exists stays where it is, unless its owner asks for something else.
    fn vips(&self, request: &Request, Context { settings, subnets, .. }: Context) -> Result<Vec<Vip>, String> {
        let addresses = &request.addresses;
        if let Some(Present { found, .. }) = self.present() {
            return addresses.vips(subnets, &found.subnet().to_string(), &found.addresses());
        }
        let kept = Vec::from_iter(addresses.published.iter().copied().filter(|it| !self.lost.contains(it)));
        addresses.vips(subnets, &settings.subnet, &kept)
    }

    pub fn answered(&mut self, answer: Answer, now: Uptime) {
        let Some(call) = self.under_way.take() else { return };
        let problem = match answer {
            Answer::Refused(words) => Some(self.refused(&call, &words)),
            Answer::Failed(words) => {
                if matches!(call, Call::Create { .. }) {
                    self.known = Known::Unsure;
                }
                Some(unreachable(&words))
            }
            Answer::Changed => None,
            // The watch is behind.
            Answer::Done if call == Call::CheckOwner => None,
            success => {
                self.failure.take_if(|failure| discriminant(&failure.call) == discriminant(&call));
                return self.succeeded(call, success, now);
            }
        };
        let same = self
            .failure
            .take()
            .filter(|it| it.problem.as_ref().map(|it| it.reason) == problem.as_ref().map(|it| it.reason));
        let (since, mut backoff) = same.map_or((now, Backoff::default()), |it| (it.since, it.backoff));
        let retry_at = now + backoff.next_pause();
        self.failure = Some(Failure { call, problem, since, backoff, retry_at });
    }

    fn succeeded(&mut self, call: Call, answer: Answer, now: Uptime) {
        match (call, answer) {
            (Call::CheckOwner, _) => self.owner_is_gone = true,
            (_, Answer::KeyUsed) => {
                self.spent_keys += 1;
                self.known = Known::Unsure;
            }
            (Call::Find(_), Answer::Absent) => self.known = Known::Absent,
            // A 404 may come from a proxy on the way, but a list does not.
            (_, Answer::Absent) => self.known = Known::Unsure,
            (Call::Create { wanted, .. } | Call::Update(_, wanted), Answer::Found(found)) => {
                self.learn(found, Some(wanted), now);
            }
            (_, Answer::Found(found)) => self.learn(found, None, now),
            (call, _) => match (&mut self.known, call) {
                (Known::Present(present), Call::TryCreate { vips, .. }) => present.replaceable_by = Some(vips),
                (Known::Present(present), _) => (present.read_again_at, present.changed_at) = (Some(now), now),
                _ => {}
            },
        }
    }

    /// `written` is what the call has made it.
    fn learn(&mut self, found: Found, written: Option<Wanted>, now: Uptime) {
        self.spent_keys = 0;
        self.lost.clear();
        let old = match std::mem::take(&mut self.known) {
            Known::Present(old) => old,
            _ => Present::new(found.clone(), now),
        };
        let pending_since = found.is_pending().then(|| old.pending_since.unwrap_or(now));
        let is_changed = found.generation.zip(old.found.generation).is_some_and(|(new, old)| new != old);
        self.known = Known::Present(Present {
            read_at: now,
            read_again_at: pending_since.map(|since| now + (now.since(since) / 3).clamp(POLL[0], POLL[1])),
            changed_at: if written.is_some() { now } else { old.changed_at },
            applied: written.or(old.applied.filter(|_| !is_changed)),
            pending_since,
            found,
            replaceable_by: None,
            ..old
        });
    }

    fn refused(&mut self, call: &Call, words: &str) -> Problem {
        let message = format!("lbaasd has refused the load balancer: {words}. That is tried again.");
        let (Call::Create { vips, .. } | Call::TryCreate { vips, .. }) = call else {
            return Problem::new(REFUSED, message);
        };
        let refused = refused_address(vips, words);
        if refused.is_some() && self.present().is_none() {
            // It may be in use by this owner's own load balancer.
            self.known = Known::Unsure;
        }
        // An orphan is a load balancer that a restored lbaasd has forgotten, and may well be this owner's own.
        self.lost.extend(refused.filter(|it| !words.contains("orphan") && !self.lost.contains(it)));
        Problem::new(if refused.is_some() { ADDRESS_NOT_USABLE } else { REFUSED }, message)
    }

    /// Until then, that it does not serve may only be for want of endpoints that are on their way.
    fn awaits_endpoints_until(&self, now: Uptime) -> Option<Uptime> {
        let present = self.present().filter(|it| it.found.serving_status == ServingStatus::NotServing)?;
        let is_awaiting = matches!(&self.goal, Goal::Serve(request) if request.awaits_endpoints);
        Some(present.first_read_at + ENDPOINTS_TIME).filter(|end| is_awaiting && now < *end)
    }

    fn present(&self) -> Option<&Present> {
        if let Known::Present(present) = &self.known { Some(present) } else { None }
    }

    /// `None` while work is under way that should end soon. Then the owner's status stays as it is.
    pub fn report(&self, context: Context) -> Option<Report<'_>> {
        let failure = self.failure.as_ref().and_then(|it| Some((it.problem.as_ref()?, context.now.since(it.since))));
        let applied = match (failure, &self.goal) {
            (Some((problem, lasted)), _) if problem.reason != UNREACHABLE || lasted >= TOLERATED_OUTAGE => {
                Err(problem.clone())
            }
            _ if self.awaits_endpoints_until(context.now).is_some() => return None,
            (_, Goal::Serve(request)) => match self.vips(request, context) {
                Ok(vips) => self.present()?.outcome(Some((request, &vips)), context.now)?,
                Err(words) => Err(Problem::new(ADDRESS_NOT_USABLE, words)),
            },
            _ => self.present()?.outcome(None, context.now)?,
        };
        let published = if let Goal::Serve(request) = &self.goal { &request.addresses.published[..] } else { &[] };
        let is_lost = |address: &IpAddr| match self.present() {
            Some(present) => !present.found.addresses().contains(address),
            None => self.lost.contains(address),
        };
        Some(Report { applied, lost: published.iter().copied().filter(is_lost).collect() })
    }
}

impl Present {
    fn new(found: Found, now: Uptime) -> Self {
        let (read_again_at, applied, pending_since, replaceable_by) = Default::default();
        Self {
            found,
            first_read_at: now,
            read_at: now,
            read_again_at,
            applied,
            changed_at: now,
            pending_since,
            replaceable_by,
        }
    }

    /// VIPs cannot be changed, so other ones take a new load balancer. The dry run keeps a mistake from costing the old.
    fn replacement_step(&self, request: &Request, vips: Vec<Vip>) -> Call {
        let own = self.found.addresses();
        let vips = Vec::from_iter(
            vips.into_iter().map(|vip| Vip { address: vip.address.filter(|it| !own.contains(it)), ..vip }),
        );
        match self.replaceable_by.as_ref() == Some(&vips) {
            true => Call::Delete(self.found.id),
            false => Call::TryCreate { wanted: request.wanted.for_vips(&vips), vips },
        }
    }

    /// `asked` is what it should be, unless it should go.
    fn outcome(&self, asked: Option<(&Request, &[Vip])>, now: Uptime) -> Option<Result<&Found, Problem>> {
        let found = &self.found;
        let why = found.status_reason.as_deref().unwrap_or_default();
        let problem = |reason| {
            let message = format!("The load balancer is {}. {why}", found.provisioning_status);
            Some(Err(Problem::new(reason, message.trim_end())))
        };
        // One that takes change after change is always pending, but has no reason for it.
        let is_slow = self.pending_since.is_some_and(|since| now.since(since) >= PATIENCE)
            && (!why.is_empty() || now.since(self.changed_at) >= PATIENCE);
        let is_as_asked = asked.is_some_and(|(request, vips)| {
            found.has_exactly(vips) && self.applied == Some(request.wanted.for_families(&found.families()))
        });
        match found.provisioning_status {
            ProvisioningStatus::Error => problem(IN_ERROR),
            ProvisioningStatus::Active => (is_as_asked && (is_slow || !found.is_pending())).then_some(Ok(found)),
            _ if is_slow => problem(PENDING),
            _ => None,
        }
    }
}

pub fn unreachable(words: &str) -> Problem {
    Problem::new(UNREACHABLE, format!("lbaasd cannot be asked, and is tried again. {words}"))
}

/// The API's refusals have no codes, but name the address or its field.
pub(super) fn refused_address(vips: &[Vip], words: &str) -> Option<IpAddr> {
    let fields = ["'vip_address'", ".ip_address'"];
    let mut given = vips.iter().zip(fields).filter_map(|(vip, field)| Some((vip.address?, field)));
    given
        .find(|(address, field)| {
            words.contains(&format!("address {address} ")) || words.contains(&format!("{field} must"))
        })
        .map(|it| it.0)
}
