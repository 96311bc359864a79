//! An order as a host keeps it: JSON, with a checksum of the order's text. The controller believes the digest that
//! a host reports, so it would never notice an order that was damaged and still reads.

use crate::format::{self, NewerFormat, Versioned};
use crate::protocol::Order;
use crate::{from_json, to_json};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unusable {
    #[error("it is damaged")]
    Damaged,
    #[error(transparent)]
    Newer(#[from] NewerFormat),
}

pub fn encode(order: &Order, format: u32) -> String {
    let text = to_json(order);
    format!("{}{text}}}\n", heading(format, text.as_bytes()))
}

pub fn decode(bytes: &[u8], newest_format: u32) -> Result<Order, Unusable> {
    let Versioned { format } = from_json(bytes).map_err(|_| Unusable::Damaged)?;
    format::check_within(format, newest_format)?;
    let parts = bytes.strip_suffix(b"}\n").and_then(|rest| rest.split_at_checked(heading(format, &[]).len()));
    let (_, text) =
        parts.filter(|(start, text)| *start == heading(format, text).as_bytes()).ok_or(Unusable::Damaged)?;
    from_json(text).map_err(|_| Unusable::Damaged)
}

fn heading(format: u32, text: &[u8]) -> String {
    format!(r#"{{"format":{format},"crc32c":"{:08x}","order":"#, crc32c::crc32c(text))
}
