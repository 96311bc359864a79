//! Requests that hold several parts of a load balancer, and how those parts name each other.

use std::any::Any;

use super::*;
use crate::model::*;

request! {
    /// A list that it gives is the whole list: an entry with an `id` is changed, one without is made, and a part with
    /// no entry is deleted. A list that it leaves out stays as it is.
    pub struct TreeChanges {
        listeners: List<Entry<Listener, ListenerTreeChanges, NewListener<Nested<PoolName>>>>,
        pools: List<Entry<Pool, PoolTreeChanges, NewPool>>,
        changes: LoadBalancerChanges,
    }

    pub struct ListenerTreeChanges {
        default_pool: Nested<PoolName>,
        l7policies: List<Entry<Policy, PolicyTreeChanges, NewPolicy<Nested<PoolName>>>>,
        changes: ListenerChanges,
    }

    pub struct PolicyTreeChanges {
        redirect_pool: Nested<PoolName>,
        rules: List<Entry<Rule, RuleChanges, NewRule>>,
        changes: PolicyChanges,
    }

    pub struct PoolTreeChanges {
        members: List<Entry<Member, MemberChanges, NewMember>>,
        healthmonitor: Nested<Entry<Monitor, MonitorChanges, NewMonitor>>,
        changes: PoolChanges,
    }

    /// Names a pool that the same request defines.
    pub struct PoolName {
        name: Required<Name>,
    }

    /// A pool of a new load balancer. It has no id yet, so others refer to its name.
    pub struct NamedPool {
        name: Required<Name>,
        pool: NewPool,
    }
}

/// An entry of a list in [`TreeChanges`].
#[derive(Clone, Debug)]
pub enum Entry<R, Changes, New> {
    Changed(Required<Id<R>>, Changes),
    New(New),
}

impl<R: 'static, Changes: Request, New: Request> Request for Entry<R, Changes, New> {
    fn parse(reader: &mut Reader, name: &'static str) -> Self {
        let id = Required::parse(reader, "id");
        if id.is_set() { Self::Changed(id, Changes::parse(reader, name)) } else { Self::New(New::parse(reader, name)) }
    }

    fn describe(schema: &mut ObjectSchema, name: &'static str) {
        let mut changed = ObjectSchema::default();
        Required::<Id<R>>::describe(&mut changed, "id");
        Changes::describe(&mut changed, name);
        schema.set_alternatives(changed.into(), schema_of::<New>());
    }

    fn is_absent(&self) -> bool {
        false
    }

    fn visit_values(&self, visitor: &mut dyn FnMut(&dyn Any)) {
        match self {
            Self::Changed(_, changes) => changes.visit_values(visitor),
            Self::New(new) => new.visit_values(visitor),
        }
    }
}

/// In a new load balancer, a listener or a policy either names a pool or defines it on the spot.
#[derive(Clone, Debug)]
pub struct InlinePool {
    reference: PoolName,
    /// It has more than a name.
    pub definition: Option<NamedPool>,
}

impl Request for InlinePool {
    fn parse(reader: &mut Reader, name: &'static str) -> Self {
        let reference = PoolName::parse(reader, name);
        let definition = (!Unknown::parse(reader, name).is_absent()).then(|| NamedPool::parse(reader, name));
        Self { reference, definition }
    }

    fn describe(schema: &mut ObjectSchema, _: &'static str) {
        schema.set_alternatives(schema_of::<NamedPool>(), schema_of::<PoolName>());
    }

    fn is_absent(&self) -> bool {
        self.definition.is_none() && self.reference.is_absent()
    }

    fn visit_values(&self, visitor: &mut dyn FnMut(&dyn Any)) {
        if let Some(definition) = &self.definition {
            definition.visit_values(visitor);
        }
    }
}

/// A field such as `default_pool`, which can name a pool that the same request defines.
pub trait PoolReference: Request {
    /// The pool's name, with the field that gives it.
    fn name(&self) -> Result<Option<(Name, &FieldPath)>, Refusal>;
}

impl PoolReference for Nested<PoolName> {
    fn name(&self) -> Result<Option<(Name, &FieldPath)>, Refusal> {
        let Some(PoolName { name }) = self.get_ref()? else { return Ok(None) };
        Ok(Some((name.required()?, name.path())))
    }
}

impl PoolReference for Nested<InlinePool> {
    fn name(&self) -> Result<Option<(Name, &FieldPath)>, Refusal> {
        let Some(InlinePool { reference: PoolName { name }, .. }) = self.get_ref()? else { return Ok(None) };
        let given = if name.is_present() { name.required()? } else { stand_in_name(name.path()) };
        Ok(Some((given, name.path())))
    }
}

/// For a request that defines no pool. Whatever it names is refused.
pub type NoPoolReference = Undocumented<Nested<PoolName>>;

impl PoolReference for NoPoolReference {
    fn name(&self) -> Result<Option<(Name, &FieldPath)>, Refusal> {
        Nested::name(self)
    }
}

/// neutron-lbaas's graphs need not name their pools, so such a pool goes by its place in the request.
pub fn stand_in_name(name_field: &FieldPath) -> Name {
    Name::builtin(name_field.object())
}
