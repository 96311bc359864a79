//! A pool's `member_names`, and the members that follow from their answers.

use std::collections::BTreeMap;

use serde_json::json;

use crate::api::{self, NewMember, Optional};
use crate::lookups::{self, LookupResult, MOST_ADDRESSES};
use crate::model::*;
use crate::plugin::transaction::Transaction;

impl Transaction<'_> {
    pub(super) fn edit_member_names(
        &mut self,
        pool: &mut Pool,
        field: &Optional<Vec<MemberName>>,
    ) -> Result<(), Refusal> {
        if !field.is_present() {
            return Ok(());
        }
        let mut old = BTreeMap::from_iter(pool.names.drain(..).map(|it| (it.name.query.clone(), it)));
        for name in field.get()?.unwrap_or_default() {
            if pool.names.iter().any(|other| other.name.query == name.query) {
                return Err(field.invalid(format!("lists {} twice", name.query)));
            }
            let followed = match old.remove(&name.query) {
                Some(known) => FollowedName { name, ..known },
                None if self.settings.has_dns_servers || self.caller.is_admin() => FollowedName {
                    name,
                    by_administrator: self.caller.is_admin(),
                    lookup: Progress::Pending,
                    answer: Vec::new(),
                },
                None => {
                    let rule =
                        "needs a resolver for tenants: ask an administrator to add 'dns_servers' to lbaasd's settings";
                    return Err(field.invalid(rule));
                }
            };
            pool.names.push(followed);
        }
        for member in self.cloned_children::<Member, _>(pool.id) {
            let Some(query) = member.resolved_from.as_deref() else { continue };
            match pool.names.iter().map(|it| &it.name).find(|name| name.query == *query) {
                None => self.release_member(member, &pool.names),
                Some(&MemberName { query: NameQuery::Host { .. }, weight, backup }) => {
                    let server = Server { weight, backup, ..member.server };
                    self.set_server(member, server);
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// An answer that changes no member is no change for the hosts.
    pub fn note_lookup(&mut self, id: PoolId, query: &NameQuery, result: LookupResult) -> Result<PoolId, Refusal> {
        let mut pool = self.writable_child(id)?;
        let place = pool.names.iter().position(|it| it.name.query == *query).ok_or(Refusal::Stale)?;
        let mut followed = pool.names[place].clone();
        let effect = if followed.answer.is_empty() { "it has no members yet" } else { "its members stay as they were" };
        let keeps = |why: &str| format!("The lookup of {query} failed, and {effect}: {why}.");
        let lacks = |why: String| format!("Not every address of {query} can be a member. {why}");
        followed.lookup = match result {
            Err(why) => Progress::Failed(keeps(&format!("{why:.200}"))),
            Ok(answer) if answer.is_empty() => {
                Progress::Failed(keeps("it does not exist, or has no address in the IP version of a VIP"))
            }
            Ok(answer) if answer.len() > MOST_ADDRESSES => {
                Progress::Failed(keeps(&format!("it has more than {MOST_ADDRESSES} addresses")))
            }
            Ok(mut answer) => {
                answer.sort();
                match self.attempt(|this| this.follow_answer(&pool, &followed.name, &answer)) {
                    Ok(complaint) => {
                        followed.answer = answer;
                        complaint.map_or(Progress::Done, |why| Progress::Failed(lacks(why)))
                    }
                    Err(why) => Progress::Failed(lacks(why)),
                }
            }
        };
        if pool.names[place] != followed {
            pool.names[place] = followed;
            self.records.put(pool);
        }
        Ok(id)
    }

    /// Returns why an address is left out, if one is. That is an error if all are.
    fn follow_answer(&mut self, pool: &Pool, name: &MemberName, answer: &[Resolved]) -> Result<Option<String>, String> {
        let query = &name.query;
        let servers = lookups::servers(name, answer);
        let mut complaint = servers.iter().find_map(|server| server.clone().err());
        let mut wanted = BTreeMap::from_iter(servers.into_iter().flatten().map(|server| (server.socket(), server)));
        let mut is_any_a_member = false;
        // Removals come first, so that a swap fits in a full quota.
        let own =
            self.records.alive_under::<Member, _>(pool.id).filter(|it| it.resolved_from.as_deref() == Some(query));
        for member in Vec::from_iter(own.cloned()) {
            match wanted.remove(&member.server.socket()) {
                None if planted!(OldAddressesStay) => {}
                None => self.release_member(member, &pool.names),
                Some(server) => {
                    is_any_a_member = true;
                    self.set_server(member, server);
                }
            }
        }
        for server in wanted.into_values() {
            match self.add_resolved_member(pool.id, query, server) {
                Ok(()) => is_any_a_member = true,
                Err(refusal) => _ = complaint.get_or_insert_with(|| refusal.to_string()),
            }
        }
        if is_any_a_member { Ok(complaint) } else { Err(complaint.unwrap_or_default()) }
    }

    /// Drops a member. If another name also has its address, that one's member need not wait for the next lookup.
    pub(super) fn release_member(&mut self, member: Member, names: &[FollowedName]) {
        let socket = member.server.socket();
        let is_it = |it: &Resolved| it.port == socket.port() && it.address.to_canonical() == socket.ip();
        let mut others = names.iter().filter(|it| Some(&it.name.query) != member.resolved_from.as_deref());
        let heir = others.find(|it| it.answer.iter().any(is_it));
        let pool = member.pool;
        self.drop_member(member);
        let Some(FollowedName { name, answer, .. }) = heir else { return };
        if let Some(server) = lookups::servers(name, answer).into_iter().flatten().find(|it| it.socket() == socket) {
            // The next lookup reports a refusal.
            _ = self.add_resolved_member(pool, &name.query, server);
        }
    }

    /// By the same rules as a member that a tenant gives. If the pool has it already, that one stays.
    fn add_resolved_member(&mut self, pool: PoolId, query: &NameQuery, server: Server) -> Result<(), Refusal> {
        if self.records.find::<Member>(Member::endpoint_key(pool, server.address, server.port)).is_some() {
            return Ok(());
        }
        let fields = json!({ "address": server.address, "protocol_port": server.port, "weight": server.weight, "backup": server.backup });
        let request = api::parse::<NewMember>(&Fields::from_field(fields).unwrap_or_default());
        let id = self.attempt(|this| this.create_member(pool, &request))?;
        self.records.update(id, |member| member.resolved_from = Some(query.clone().into()));
        Ok(())
    }

    fn set_server(&mut self, mut member: Member, server: Server) {
        if member.server != server {
            member.server = server;
            member.common.updated_at = Some(self.now);
            self.save(member);
        }
    }
}
