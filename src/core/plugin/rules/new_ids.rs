//! A new record's id. It is drawn here, unless an administrator brings it from another cloud.

use crate::api::NewId;
use crate::model::*;
use crate::plugin::transaction::Transaction;
use crate::state::Records;

impl Transaction<'_> {
    pub fn set_verbatim(&mut self, verbatim: bool) -> Result<(), Refusal> {
        self.verbatim = verbatim;
        self.caller.needs(if verbatim { Access::Administer } else { Access::Nothing })
    }

    pub fn new_id<R>(&mut self, given: &NewId<R>) -> Result<Id<R>, Refusal> {
        self.new_id_where(given, "", |_, _| true)
    }

    /// For a record whose id also numbers it. `rule` is what a given id breaks if it does not fit.
    pub fn new_id_where<R>(
        &mut self,
        given: &NewId<R>,
        rule: &str,
        fits: impl Fn(&Records, Id<R>) -> bool,
    ) -> Result<Id<R>, Refusal> {
        match given.get()? {
            // Keys do not tell kinds apart, and a host may still hold what the store has let go of.
            Some(id) if self.records.holds(id.uuid()) || self.records.under::<Leftover, R>(id).next().is_some() => {
                Err(Refusal::IdTaken(id.uuid()))
            }
            Some(id) if fits(&self.records, id) => Ok(id),
            Some(_) => Err(given.invalid(rule)),
            None => loop {
                let id = self.rng.id();
                if fits(&self.records, id) {
                    break Ok(id);
                }
            },
        }
    }
}
