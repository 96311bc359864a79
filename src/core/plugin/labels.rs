//! What people call a resource in a sentence: by its name, or else by what tells it from its siblings.

use std::fmt::Display;

use crate::model::*;

pub trait Labelled {
    const PLURAL: &str;

    fn label(&self) -> String;
}

fn named<R: Owned>(record: &R, otherwise: impl Display) -> String {
    match &record.common().name {
        name if name.is_empty() => format!("{} {otherwise}", R::KIND),
        name => format!("{} '{name}'", R::KIND),
    }
}

macro_rules! labelled {
    ($($record:ty, $plural:literal: |$it:ident| $label:expr),+ $(,)?) => {$(
        impl Labelled for $record {
            const PLURAL: &str = $plural;

            fn label(&self) -> String {
                let $it = self;
                $label
            }
        }
    )+};
}

labelled! {
    LoadBalancer, "load balancers": |it| named(it, it.id),
    Network, "networks": |it| named(it, it.id),
    Listener, "listeners": |it| named(it, format_args!("{}:{}", it.protocol, it.ports())),
    Pool, "pools": |it| named(it, it.id),
    Member, "members": |it| format!("member {}", it.server.socket()),
    Monitor, "health monitors": |it| named(it, it.check.kind),
    PoolMonitor, "health monitors": |_it| "health monitor".into(),
    Policy, "policies": |it| named(it, format_args!("at position {}", it.position)),
    Rule, "rules": |it| format!("rule on {}", it.condition.subject),
}
