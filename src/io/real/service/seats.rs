//! Who may be connected to the API. When it is full, the client with the most connections makes room for the others.
//! A limit for each client would instead starve all those behind one proxy.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::oneshot;

use crate::io::real::ceilings::MOST_CONNECTIONS;

#[derive(Default)]
struct Taken {
    /// Each client's, oldest first. Dropping one tells its connection to close.
    by_client: BTreeMap<IpAddr, BTreeMap<u64, oneshot::Sender<()>>>,
    count: usize,
    last_number: u64,
}

impl Taken {
    fn free(&mut self, client: IpAddr, number: u64) {
        let Some(own) = self.by_client.get_mut(&client) else { return };
        self.count -= usize::from(own.remove(&number).is_some());
        if own.is_empty() {
            self.by_client.remove(&client);
        }
    }
}

#[derive(Clone, Default)]
pub struct Seats(Arc<Mutex<Taken>>);

pub struct Seat {
    seats: Seats,
    client: IpAddr,
    number: u64,
    /// Ends when the seat has been given to another.
    pub lost: oneshot::Receiver<()>,
}

impl Seats {
    pub fn take(&self, client: IpAddr) -> Option<Seat> {
        let mut taken = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if taken.count >= MOST_CONNECTIONS {
            let own = taken.by_client.get(&client).map_or(0, BTreeMap::len);
            let largest = taken.by_client.iter().max_by_key(|(_, theirs)| theirs.len());
            let (&other, theirs) = largest.filter(|(_, theirs)| theirs.len() > own + 1)?;
            let oldest = *theirs.keys().next()?;
            taken.free(other, oldest);
        }
        let ((keeper, lost), number) = (oneshot::channel(), taken.last_number + 1);
        (taken.count, taken.last_number) = (taken.count + 1, number);
        taken.by_client.entry(client).or_default().insert(number, keeper);
        Some(Seat { seats: self.clone(), client, number, lost })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.seats.0.lock().unwrap_or_else(PoisonError::into_inner).free(self.client, self.number);
    }
}
