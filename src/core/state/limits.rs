//! How large things may grow, whatever the quotas. Within these, a step is short and an order fits in a frame.
//! docs/limits.md lists them. What was stored under a higher limit still opens, and can be made smaller.

use super::{Records, Stored, Transaction};
use crate::core::model::*;

pub const MEMBERS_IN_A_POOL: usize = 10_000;
pub const MONITORS_ON_A_POOL: usize = 100;
/// Each new one reorders the others.
pub const POLICIES_ON_A_LISTENER: usize = 500;
/// As in Octavia. They share one line of haproxy's, which holds 64 words.
pub const RULES_IN_A_POLICY: usize = 53;
pub const RULES_IN_A_GROUP: usize = 1_000;

// These are for each load balancer.
pub const LISTENERS: usize = 1_000;
pub const POOLS: usize = 2_000;
pub const MEMBERS: usize = 50_000;
pub const POLICIES: usize = 2_000;
pub const RULES: usize = 10_000;
pub const MEMBER_SUBNETS: usize = 64;
pub const ADDITIONAL_VIPS: usize = 63;
const ALLOWED_CIDRS: usize = 50_000;
const CERTIFICATE_BYTES: usize = 16 << 20;

const SECRET_BYTES_IN_A_PROJECT: usize = 64 << 20;

pub fn check(holder: &str, count: usize, most: usize, what: &str) -> Result<(), Refusal> {
    if count <= most { Ok(()) } else { Err(Refusal::PastLimit { holder: holder.into(), most, what: what.into() }) }
}

impl Transaction<'_> {
    /// Checks that a parent has room for one more child, which is about to be made.
    pub fn make_room<R: Stored + Child, P: Record>(&mut self, parent: Id<P>, most: usize) -> Result<(), Refusal> {
        // Counting anew for each of a batch would be quadratic. The tally may be too high, so it is not trusted to refuse.
        let tally = self.tallies.entry((R::KIND, parent.uuid()));
        let tally = tally.or_insert_with(|| self.records.count::<R>(&Key::under(parent)));
        if *tally >= most {
            *tally = self.records.alive_under::<R, P>(parent).count();
        }
        *tally += 1;
        if *tally <= most { Ok(()) } else { check(&format!("The {} {parent}", P::KIND), *tally, most, &plural::<R>()) }
    }

    /// The limits that are checked once, when a command has run. `before` is what it started from.
    pub fn check_growth(&self, before: &Records) -> Result<(), Refusal> {
        if self.records.edits::<Listener>().next().is_some() || self.records.edits::<Pool>().next().is_some() {
            for id in &self.touched {
                self.check_sum(
                    before,
                    ("A load balancer", CERTIFICATE_BYTES, "bytes of certificates and keys"),
                    |records| {
                        let keyrings = records.alive_under(*id).map(|it: &Listener| &it.keyring);
                        let keyrings = keyrings.chain(records.alive_under(*id).map(|it: &Pool| &it.keyring));
                        keyrings.flat_map(Keyring::values).map(Sealed::size).sum()
                    },
                )?;
                self.check_sum(before, ("A load balancer", ALLOWED_CIDRS, "'allowed_cidrs'"), |records| {
                    records.alive_under(*id).map(|it: &Listener| it.options.allowed_cidrs.len()).sum()
                })?;
            }
        }
        // What has no quota has these instead. A cloud has quotas of its own.
        if self.caller.is_admin() || self.settings.in_cloud {
            return Ok(());
        }
        let project = Key::Project(self.caller.project.clone());
        self.check_share::<Network>(before, &project, 1_000)?;
        self.check_share::<Subnet>(before, &project, 2_000)?;
        self.check_share::<Port>(before, &project, 50_000)?;
        self.check_share::<SecurityGroup>(before, &project, 50_000)?;
        self.check_share::<Router>(before, &project, 100)?;
        self.check_share::<Secret>(before, &project, 10_000)?;
        self.check_share::<Container>(before, &project, 10_000)?;
        if self.records.edits::<Secret>().next().is_some() {
            self.check_sum(before, ("A project", SECRET_BYTES_IN_A_PROJECT, "bytes of secrets"), |records| {
                records.by_key(project.clone()).flat_map(|it: &Secret| &it.payload).map(|it| it.sealed.size()).sum()
            })?;
        }
        Ok(())
    }

    fn check_share<R: Stored>(&self, before: &Records, project: &Key, most: usize) -> Result<(), Refusal> {
        self.check_sum(before, ("A project", most, &plural::<R>()), |records| records.count::<R>(project))
    }

    fn check_sum(
        &self,
        before: &Records,
        (holder, most, what): (&str, usize, &str),
        sum: impl Fn(&Records) -> usize,
    ) -> Result<(), Refusal> {
        let now = sum(&self.records);
        check(holder, now, most, what).or_else(|refusal| if now > sum(before) { Err(refusal) } else { Ok(()) })
    }
}

fn plural<R: Record>() -> String {
    R::KIND.to_string().strip_suffix('y').map_or_else(|| format!("{}s", R::KIND), |stem| format!("{stem}ies"))
}
