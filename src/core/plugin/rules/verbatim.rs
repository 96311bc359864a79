//! A new record's id and times. They are made here, unless an administrator brings them from another cloud.

use crate::model::*;
use crate::plugin::transaction::Transaction;
use crate::state::Records;

impl Transaction<'_> {
    pub fn set_verbatim(&mut self, verbatim: bool) -> Result<(), Refusal> {
        self.verbatim = verbatim;
        self.caller.needs(if verbatim { Access::Administer } else { Access::Nothing })
    }

    pub fn new_id<R>(&mut self, fields: &mut Fields) -> Result<Id<R>, Refusal> {
        self.new_id_where(fields, "", |_, _| true)
    }

    /// For a record whose id also numbers it. `rule` is what a given id breaks if it does not fit.
    pub fn new_id_where<R>(
        &mut self,
        fields: &mut Fields,
        rule: &str,
        fits: impl Fn(&Records, Id<R>) -> bool,
    ) -> Result<Id<R>, Refusal> {
        match self.given::<Id<R>>(fields, "id")? {
            // Keys do not tell kinds apart, and a host may still hold what the store has let go of.
            Some(id) if self.records.holds(id.uuid()) || self.records.under::<Leftover, R>(id).next().is_some() => {
                Err(Refusal::IdTaken(id.uuid()))
            }
            Some(id) if fits(&self.records, id) => Ok(id),
            Some(_) => Err(fields.invalid("id", rule)),
            None => loop {
                let id = self.chance.id();
                if fits(&self.records, id) {
                    break Ok(id);
                }
            },
        }
    }

    pub fn dated(&self, project: ProjectId, fields: &mut Fields) -> Result<Common, Refusal> {
        let created_at = self.given(fields, "created_at")?.unwrap_or(self.now);
        Ok(Common { updated_at: self.given(fields, "updated_at")?, ..Common::new(project, created_at) })
    }

    /// In any other request the field stays unread, and so is refused.
    pub fn given<T: FromField>(&self, fields: &mut Fields, name: &str) -> Result<Option<T>, Refusal> {
        if self.verbatim { fields.optional(name) } else { Ok(None) }
    }
}
