//! What people call a resource in a sentence: by its name, or else by what tells it from its siblings.

use std::fmt::Display;

use crate::core::model::*;

pub trait Labelled {
    fn label(&self) -> String;
}

fn named<R: Owned>(record: &R, otherwise: impl Display) -> String {
    match &record.common().name {
        name if name.is_empty() => format!("{} {otherwise}", R::KIND),
        name => format!("{} '{name}'", R::KIND),
    }
}

macro_rules! labelled {
    ($($record:ty: |$it:ident| $label:expr),+ $(,)?) => {$(
        impl Labelled for $record {
            fn label(&self) -> String {
                let $it = self;
                $label
            }
        }
    )+};
}

labelled! {
    LoadBalancer: |it| named(it, it.id),
    Listener: |it| named(it, format_args!("{}:{}", it.protocol, it.port)),
    Pool: |it| named(it, it.id),
    Member: |it| format!("member {}", it.server.socket()),
    Monitor: |it| named(it, it.check.kind),
    Association: |it| format!("health monitor {}", it.monitor),
    Policy: |it| named(it, format_args!("at position {}", it.position)),
    Rule: |it| format!("rule on {}", it.condition.subject),
}
