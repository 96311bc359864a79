//! The lease's row, on a connection of its own.

use std::time::Duration;

use anyhow::Context;
use lbaasd_core::lease::{Lease, Swap, Swapped};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::session::{Connection, PostgresError, Server};
use super::{KeyPrint, check_fit};
use crate::io::store::{LeaseError, LeaseStore};

/// Leaves time for another try within the term.
const SWAP_LIMIT: Duration = Duration::from_secs(2);

/// The row that it reads is the one from before the swap.
const SWAP: &str = "
    WITH swapped AS (
        UPDATE lbaasd_lease SET epoch = $4, beat = $5, holder = $6, address = $7
        WHERE epoch = $1 AND beat = $2 AND holder IS NOT DISTINCT FROM $3 RETURNING true)
    SELECT EXISTS (SELECT FROM swapped) AS won, epoch, beat, holder, address, format, key,
        current_setting('server_encoding') AS encoding, current_setting('fsync') = 'on' AS syncs
    FROM lbaasd_lease, lbaasd_store";

pub struct PostgresLease {
    session: Connection,
    key: Option<KeyPrint>,
    has_answered: bool,
}

impl PostgresLease {
    pub(super) fn new(server: &Server, key: Option<KeyPrint>) -> Self {
        Self { session: server.session(SWAP_LIMIT), key, has_answered: false }
    }

    fn read(&mut self, row: Option<&Row>, to: Lease) -> anyhow::Result<Swapped> {
        let row = row.context("its table lbaasd_lease or lbaasd_store is empty: restore it whole")?;
        check_fit(row, self.key.as_ref())?;
        if !std::mem::replace(&mut self.has_answered, true) && !row.try_get::<_, bool>("syncs")? {
            tracing::warn!("the database runs with fsync off: a loss of power there loses acknowledged writes");
        }
        let before = Lease {
            epoch: row.try_get("epoch")?,
            beat: row.try_get("beat")?,
            holder: row.try_get("holder")?,
            address: row.try_get("address")?,
        };
        let won = row.try_get("won")?;
        Ok(Swapped { won, present: if won { to } else { before } })
    }
}

impl LeaseStore for PostgresLease {
    async fn swap(&mut self, swap: Option<Swap>) -> Result<Swapped, LeaseError> {
        // No row equals a null epoch.
        let epoch = swap.as_ref().map(|swap| swap.from.epoch);
        let (from, to) = swap.map(|swap| (swap.from, swap.to)).unwrap_or_default();
        let answer = self
            .session
            .run(
                SWAP,
                &[
                    (&epoch, Type::INT8),
                    (&from.beat, Type::INT8),
                    (&from.holder, Type::INT8),
                    (&to.epoch, Type::INT8),
                    (&to.beat, Type::INT8),
                    (&to.holder, Type::INT8),
                    (&to.address, Type::TEXT),
                ],
            )
            .await;
        match answer {
            Ok(rows) => self.read(rows.first(), to).map_err(|error| {
                LeaseError::Refused(format!("cannot use the database {}: {error:#}", self.session.server.name))
            }),
            // At the start it is a mistake in the settings. Later it is more likely one on the server, and passes.
            Err(PostgresError::Rejected(reason)) if !self.has_answered => {
                Err(LeaseError::Refused(format!("cannot use the database {reason}")))
            }
            Err(error) => Err(LeaseError::Unreachable(error.to_string())),
        }
    }
}
