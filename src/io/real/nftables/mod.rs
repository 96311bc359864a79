//! Telling whether nftables tables still hold what was loaded into them, without running a program.
//!
//! Only `nft` can turn a script into the kernel's form. So a table is read back as soon as it is loaded, and
//! later readings are compared with that one.

mod forward_policy;
mod socket;

use std::collections::BTreeSet;
use std::io;

use ring::digest::{Context, SHA256};

pub use forward_policy::{BridgeFilterCache, bridge_filter};
use nix::errno::Errno;

use self::socket::{Get, Object, Socket, attributes};
use super::host::namespace::Namespace;
use super::host::programs::nft;
use lbaasd_core::dataplane::nftables::is_marker;
use lbaasd_core::protocol::Digest;

// The kernel's numbers for attributes. The first of every object is its table's name.
const TABLE: u16 = 1;
const GENERATION_ID: u16 = 1;
const TABLE_FLAGS: u16 = 2;
const CHAIN_NAME: u16 = 3;
const CHAIN_HOOK: u16 = 4;
const CHAIN_POLICY: u16 = 5;
const CHAIN_TYPE: u16 = 7;
const RULE_CHAIN: u16 = 2;
const RULE_EXPRESSIONS: u16 = 4;
const SET_NAME: u16 = 2;
const SET_FLAGS: u16 = 3;
const SET_HANDLE: u16 = 16;
const ELEMENTS: u16 = 3;

/// Such a set cannot be changed, and goes with its rule.
const ANONYMOUS: u32 = 0x1;
/// Packets fill such a set.
const DYNAMIC: u32 = 0x20;
const MOST_TRIES: usize = 5;

/// The tables of one name, in all families, as the kernel held them at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// Goes up with each transaction in the namespace.
    generation: u32,
    /// Of their chains, rules and sets, but not of what traffic changes. `None` when there is no such table.
    pub content: Option<Digest>,
}

/// In a namespace, or on the host. `last` is returned as it is if no transaction has come since.
pub async fn read(namespace: Option<&Namespace>, table: &str, last: Option<Reading>) -> io::Result<Reading> {
    let table = table.to_owned();
    ask(namespace, move |socket| {
        let generation = generation(socket)?;
        if let Some(last) = last.filter(|last| last.generation == generation) {
            return Ok(last);
        }
        let content = content(socket, &table);
        if self::generation(socket)? != generation {
            return Err(io::ErrorKind::Interrupted.into());
        }
        Ok(Reading { generation, content: content? })
    })
    .await
}

pub async fn has_table(namespace: &Namespace, table: &'static str) -> io::Result<bool> {
    ask(Some(namespace), move |socket| Ok(socket.get(Get::Tables, 0, &[])?.iter().any(|it| it.text(TABLE) == table)))
        .await
}

/// Runs a script of one transaction, and reads a table back. Gives `None` if another transaction came between
/// the two, as that may have changed the table.
pub async fn load(namespace: Option<&Namespace>, table: &str, script: &str) -> anyhow::Result<Option<Reading>> {
    let before = ask(namespace, generation).await?;
    nft(namespace, script).await?;
    let after = read(namespace, table, None).await?;
    Ok((after.generation.wrapping_sub(before) <= 1).then_some(after))
}

/// A kernel without nftables gives the default answer.
async fn ask<T: Default + Send + 'static>(
    namespace: Option<&Namespace>,
    question: impl Fn(&Socket) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let socket = match namespace.map_or_else(Socket::open, |namespace| namespace.request(Socket::open)) {
        Err(error) if error.raw_os_error() == Some(Errno::EPROTONOSUPPORT as i32) => return Ok(T::default()),
        other => other?,
    };
    // A large table takes a while, and closing the socket waits for any transaction that is under way.
    tokio::task::spawn_blocking(move || {
        if generation(&socket).is_err_and(|error| error.raw_os_error() == Some(Errno::EINVAL as i32)) {
            return Ok(T::default());
        }
        for _ in 0..MOST_TRIES {
            match question(&socket) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                answer => return answer,
            }
        }
        Err(io::Error::other("the nftables rules keep changing while they are read"))
    })
    .await?
}

fn generation(socket: &Socket) -> io::Result<u32> {
    let answer = socket.get(Get::Generation, 0, &[])?;
    answer.first().and_then(|it| it.number(GENERATION_ID)).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

fn content(socket: &Socket, name: &str) -> io::Result<Option<Digest>> {
    let list = |what, family| -> io::Result<Vec<Object>> {
        let mut objects = socket.get(what, family, &[name])?;
        // Not every kind of dump heeds the name.
        objects.retain(|object| object.text(TABLE) == name);
        Ok(objects)
    };
    let tables = list(Get::Tables, 0)?;
    if tables.is_empty() {
        return Ok(None);
    }
    let mut hash = Context::new(&SHA256);
    let mut add = |object: &Object, kinds: &[u16]| {
        for kind in kinds {
            hash.update(&object.bytes(*kind).len().to_le_bytes());
            hash.update(object.bytes(*kind));
        }
    };
    let mut elements = BTreeSet::new();
    for table in &tables {
        add(table, &[TABLE_FLAGS]);
        for chain in list(Get::Chains, table.family)?.iter().filter(|chain| !is_marker(chain.text(CHAIN_NAME))) {
            add(chain, &[CHAIN_NAME, CHAIN_HOOK, CHAIN_POLICY, CHAIN_TYPE]);
        }
        for rule in list(Get::Rules, table.family)? {
            add(&rule, &[RULE_CHAIN, RULE_EXPRESSIONS]);
        }
        for set in list(Get::Sets, table.family)? {
            add(&set, &[SET_NAME, SET_HANDLE]);
            if set.number(SET_FLAGS).unwrap_or_default() & (ANONYMOUS | DYNAMIC) != 0 {
                continue;
            }
            // They come in no fixed order.
            for part in socket.get(Get::Elements, table.family, &[name, set.text(SET_NAME)])? {
                let listed = attributes(part.bytes(ELEMENTS));
                elements.extend(listed.map(|(_, element)| [set.bytes(SET_NAME), element].concat()));
            }
        }
    }
    for element in elements {
        hash.update(&element);
    }
    Ok(Some(Digest::of_bytes(hash.finish())))
}
