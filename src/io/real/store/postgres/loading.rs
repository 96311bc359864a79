//! Reading all the records, which is most of a takeover's time in a large cloud. Every core parses them as they come.

use futures::future::try_join_all;
use futures::stream::TryChunksError;
use futures::{StreamExt, TryStreamExt};
use lbaasd_core::state::{Loader, Records};
use tokio::task::spawn_blocking;
use tokio_postgres::{Error, Row, RowStream};

use super::session::Connection;

const ROWS_IN_A_BATCH: usize = 4_096;

/// One statement, and so one moment.
pub async fn load(session: &mut Connection) -> anyhow::Result<Records> {
    let loader = session.stream("SELECT kind, json FROM lbaasd_records", &[], parse_all).await??;
    let sorting = loader.into_tables().map(|table| spawn_blocking(|| table.sort()));
    Ok(try_join_all(sorting).await?.into_iter().collect())
}

/// The outer error is the database's, and the inner one a record's.
async fn parse_all(rows: RowStream) -> Result<anyhow::Result<Loader>, Error> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let batches = rows.try_chunks(ROWS_IN_A_BATCH).map_err(|TryChunksError(_, error)| error);
    let mut parsed = batches.map_ok(parse).try_buffered(cores).boxed();
    let mut all = Loader::default();
    while let Some(batch) = parsed.try_next().await? {
        match batch {
            Ok(batch) => all.append(batch),
            Err(error) => return Ok(Err(error)),
        }
    }
    Ok(Ok(all))
}

async fn parse(rows: Vec<Row>) -> Result<anyhow::Result<Loader>, Error> {
    let parse = || {
        let mut loader = Loader::default();
        for row in rows {
            loader.add(row.try_get(0)?, row.try_get(1)?)?;
        }
        Ok(loader)
    };
    Ok(spawn_blocking(parse).await.unwrap_or_else(|error| Err(error.into())))
}
