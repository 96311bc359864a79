//! Who may be connected to a port. When it is full, the client with the most connections makes room for the others.
//! A limit for each client would instead starve all those behind one proxy.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::oneshot;

#[derive(Default)]
struct OpenConnections {
    /// Each client's, oldest first. Dropping one tells its connection to close.
    by_client: BTreeMap<IpAddr, BTreeMap<u64, oneshot::Sender<()>>>,
    count: usize,
    most: usize,
    last_number: u64,
}

impl OpenConnections {
    fn free(&mut self, client: IpAddr, number: u64) {
        let Some(own) = self.by_client.get_mut(&client) else { return };
        self.count -= usize::from(own.remove(&number).is_some());
        if own.is_empty() {
            self.by_client.remove(&client);
        }
    }
}

#[derive(Clone)]
pub struct ConnectionLimiter(Arc<Mutex<OpenConnections>>);

pub struct ConnectionSlot {
    limiter: ConnectionLimiter,
    client: IpAddr,
    number: u64,
    /// Ends when the slot has been given to another.
    lost: oneshot::Receiver<()>,
}

impl ConnectionLimiter {
    pub fn new(most: usize) -> Self {
        Self(Arc::new(Mutex::new(OpenConnections { most, ..OpenConnections::default() })))
    }

    pub fn take(&self, client: IpAddr) -> Option<ConnectionSlot> {
        let mut taken = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if taken.count >= taken.most {
            let own = taken.by_client.get(&client).map_or(0, BTreeMap::len);
            let largest = taken.by_client.iter().max_by_key(|(_, theirs)| theirs.len());
            let (&other, theirs) = largest.filter(|(_, theirs)| theirs.len() > own + 1)?;
            let oldest = *theirs.keys().next()?;
            taken.free(other, oldest);
        }
        let (keeper, lost) = oneshot::channel();
        let number = taken.last_number + 1;
        (taken.count, taken.last_number) = (taken.count + 1, number);
        taken.by_client.entry(client).or_default().insert(number, keeper);
        Some(ConnectionSlot { limiter: self.clone(), client, number, lost })
    }
}

impl ConnectionSlot {
    /// Keeps the slot while `work` lasts, and cuts that short if the slot is lost.
    pub async fn during(mut self, work: impl Future<Output = ()>) {
        tokio::select! {
            () = work => {}
            _ = &mut self.lost => {}
        }
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        self.limiter.0.lock().unwrap_or_else(PoisonError::into_inner).free(self.client, self.number);
    }
}
