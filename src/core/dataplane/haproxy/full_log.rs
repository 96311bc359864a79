//! The lines of an access log as the operator's receiver gets them: JSON that says whose each is.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::Serialize;

use super::access_log::read_line;
use crate::model::{ListenerId, LoadBalancerId, MemberId, Name, PortNumber, ProjectId};
use crate::protocol::{LogLabels, Order};
use crate::to_json;

/// What haproxy's own lines lack.
#[derive(Debug)]
pub struct LogFormat {
    load_balancer: LoadBalancerId,
    /// A controller that is older than this agent sends none.
    labels: Option<LogLabels>,
    ports: BTreeMap<ListenerId, PortNumber>,
    members: BTreeMap<MemberId, SocketAddr>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum RingLine {
    Json(String),
    /// haproxy had no room for this many.
    Dropped(u64),
    /// One of haproxy's own, as that a listener has stopped for a reload.
    Notice,
}

#[derive(Serialize)]
struct Line<'a> {
    time: String,
    project_id: Option<&'a ProjectId>,
    load_balancer_id: LoadBalancerId,
    load_balancer: Option<&'a Name>,
    listener_id: ListenerId,
    port: Option<&'a PortNumber>,
    client: SocketAddr,
    method: Option<&'a str>,
    path: Option<&'a str>,
    status: Option<u16>,
    member_id: Option<MemberId>,
    member: Option<&'a SocketAddr>,
    bytes_out: u64,
    milliseconds: u64,
    ending: &'a str,
}

impl LogFormat {
    /// `None` if none of its listeners keeps a log.
    pub fn of(order: &Order) -> Option<Self> {
        let spec = order.spec.as_ref().filter(|spec| spec.proxy.has_access_log())?;
        let members = spec.proxy.pools.values().flat_map(|pool| &pool.members);
        Some(Self {
            load_balancer: order.id,
            labels: spec.log_labels.clone(),
            ports: spec.proxy.listeners.iter().map(|(id, listener)| (*id, listener.port)).collect(),
            members: members.map(|(id, server)| (*id, server.socket())).collect(),
        })
    }

    /// Takes one line of a listener's ring.
    pub fn read(&self, listener: ListenerId, text: &str) -> Option<RingLine> {
        let dropped = text.strip_suffix(" events dropped").or(text.strip_suffix(" event dropped"));
        if let Some(count) = dropped.and_then(|count| count.parse().ok()) {
            return Some(RingLine::Dropped(count));
        }
        // A request's line begins with its time.
        if !text.starts_with(|first: char| first.is_ascii_digit()) {
            return Some(RingLine::Notice);
        }
        let line = read_line(text)?;
        let (method, path) = line.request.split_once(' ').unzip();
        Some(RingLine::Json(to_json(&Line {
            time: format!("{:.3}", jiff::Timestamp::from_microsecond(line.at.0).ok()?),
            project_id: self.labels.as_ref().map(|labels| &labels.project),
            load_balancer_id: self.load_balancer,
            load_balancer: self.labels.as_ref().map(|labels| &labels.name),
            listener_id: listener,
            port: self.ports.get(&listener),
            client: line.client,
            method,
            path,
            status: line.status,
            member_id: line.member,
            member: line.member.and_then(|id| self.members.get(&id)),
            bytes_out: line.bytes_out,
            milliseconds: line.milliseconds,
            ending: &line.ending,
        })))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Id;

    #[test]
    fn a_notice_of_haproxys_is_neither_a_request_nor_a_lost_line() {
        let id = uuid::Uuid::nil();
        let format =
            LogFormat { load_balancer: Id::new(id), labels: None, ports: BTreeMap::new(), members: BTreeMap::new() };
        let read = |text: &str| format.read(Id::new(id), text);
        assert_eq!(read(&format!("Proxy {id} stopped (cumulated conns: FE: 6, BE: 0).")), Some(RingLine::Notice));
        assert_eq!(read("3 events dropped"), Some(RingLine::Dropped(3)));
        assert!(matches!(read("1700000000000 10.0.0.1 4000 <NOSRV> 0 1 SC 503 GET /"), Some(RingLine::Json(_))));
        assert_eq!(read("1700000000000 10.0"), None);
    }
}
