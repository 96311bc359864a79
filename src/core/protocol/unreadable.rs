//! Reading a message of which an agent does not understand every part, so that one part cannot end its link.
//!
//! A controller sends no agent anything newer than its protocol. This is for when one does all the same.

use serde::Deserialize;
use serde_json::Value;

use super::{PortWiring, Stamp, ToAgent};
use crate::from_json;
use crate::model::LoadBalancerId;

/// An order that the agent refuses, since skipping a field of it could skip a restriction.
#[derive(Clone, Debug, Deserialize)]
pub struct UnreadableOrder {
    pub id: LoadBalancerId,
    pub stamp: Stamp,
    #[serde(skip)]
    pub why: String,
}

impl ToAgent {
    /// Also returns what it has left out, for the log. Only what is no JSON at all is an error.
    pub fn read(bytes: &[u8]) -> serde_json::Result<(Self, Option<String>)> {
        let error = match from_json(bytes) {
            Ok(message) => return Ok((message, None)),
            Err(error) => error,
        };
        let mut message: Value = from_json(bytes)?;
        // The rest of serde's message lists every field that there is.
        let why: String = error.to_string().split(", expected").take(1).flat_map(str::chars).take(200).collect();
        if let Some(order) = message.get("order").and_then(|order| UnreadableOrder::deserialize(order).ok()) {
            let complaint = format!("the order for {}: {why}", order.id);
            return Ok((Self::UnreadableOrder(UnreadableOrder { why, ..order }), Some(complaint)));
        }
        // A port that cannot be read is left as it is, and so is all else that the wiring then lacks.
        let is_readable =
            |_: &String, port: &mut Value| from_json::<Option<PortWiring>>(port.to_string().as_bytes()).is_ok();
        for content in message.as_object_mut().into_iter().flat_map(|kinds| kinds.values_mut()) {
            if let Some(partial) = content.get_mut("partial") {
                *partial = true.into();
            }
            let ports = if content.get("ports").is_some() { &mut content["ports"] } else { content };
            if let Some(ports) = ports.as_object_mut() {
                ports.retain(is_readable);
            }
        }
        // A kind of message that is new asks for nothing that this agent could do.
        Ok((
            from_json(message.to_string().as_bytes()).unwrap_or(Self::Heartbeat),
            Some(format!("part of a message: {why}")),
        ))
    }
}
