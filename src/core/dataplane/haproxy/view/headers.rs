//! Changes to the headers of requests and responses.

use super::{literal_format, words};
use crate::model::{HeaderEdits, HttpOptions};

/// Their order is the one in which they are made.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HeaderEdit {
    message: Message,
    operation: Operation,
    name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Message {
    Request,
    Response,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Operation {
    Remove,
    Set,
    Add,
}

/// Each with its value, which a removal lacks.
pub fn edits(message: Message, edits: Option<&HeaderEdits>) -> impl Iterator<Item = (HeaderEdit, Option<&str>)> {
    let all = edits.into_iter().flat_map(|HeaderEdits { remove, set, add }| {
        let removed = remove.iter().map(|name| (Operation::Remove, name, None));
        let set = set.iter().map(|(name, value)| (Operation::Set, name, Some(&**value)));
        removed.chain(set).chain(add.iter().map(|(name, value)| (Operation::Add, name, Some(&**value))))
    });
    all.map(move |(operation, name, value)| (HeaderEdit { message, operation, name: name.to_ascii_lowercase() }, value))
}

/// Those that a listener applies to all its messages.
pub fn listener_rules(options: &HttpOptions) -> Vec<Vec<String>> {
    let of_requests = edits(Message::Request, options.request_headers.as_ref());
    let all = of_requests.chain(edits(Message::Response, options.response_headers.as_ref()));
    all.map(|(edit, value)| edit.words(&literal_format(value.unwrap_or_default()))).collect()
}

impl HeaderEdit {
    pub fn words(&self, format: &str) -> Vec<String> {
        let directive = match self.message {
            Message::Request => "http-request",
            // Unlike `http-response`, this also sees the responses that haproxy makes itself.
            Message::Response => "http-after-response",
        };
        match self.operation {
            Operation::Remove => words([directive, "del-header", &self.name]),
            Operation::Set => words([directive, "set-header", &self.name, format]),
            Operation::Add => words([directive, "add-header", &self.name, format]),
        }
    }
}
