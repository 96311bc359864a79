//! One connection, made anew whenever it is in doubt, with a time limit on all that is done on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::TryStreamExt;
use postgres_openssl::MakeTlsConnector;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_postgres::config::TargetSessionAttrs;
use tokio_postgres::error::Severity;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, Error, Row, RowStream};

use super::{DatabaseUrl, SCHEMA, hosts};

/// Each address of each host has this long to take the connection, and this long until it is ready for a statement.
/// The URL's `connect_timeout` replaces both.
const CONNECT_LIMIT: Duration = Duration::from_secs(1);
const SIGN_IN_LIMIT: Duration = Duration::from_secs(5);
/// As in libpq.
const SHORTEST_SIGN_IN_LIMIT: Duration = Duration::from_secs(2);
/// Lets the server's own limit strike first, which leaves no doubt about the outcome.
const GRACE: Duration = Duration::from_millis(500);
/// For how long the server's kernel may leave a packet unanswered.
const SILENCE_LIMIT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum PostgresError {
    /// The server turned the connection down, for a reason that somebody has to mend.
    #[error("{0}")]
    Rejected(String),
    /// The statement had no effect.
    #[error("{0}")]
    Failed(String),
    #[error("{0}")]
    Unknown(String),
}

#[derive(Clone)]
pub struct Server {
    hosts: Arc<[Config]>,
    /// The host that last took a connection. It is tried first, so that one that hangs costs its time limit only once.
    preferred: Arc<AtomicUsize>,
    sign_in_limit: Duration,
    tls: MakeTlsConnector,
    pub name: String,
}

impl Server {
    pub fn new(url: &DatabaseUrl) -> anyhow::Result<Self> {
        let mut config = url.config.clone();
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        config.connect_timeout(*url.config.get_connect_timeout().unwrap_or(&CONNECT_LIMIT));
        config.tcp_user_timeout(*url.config.get_tcp_user_timeout().unwrap_or(&SILENCE_LIMIT));
        config.application_name(url.config.get_application_name().unwrap_or("lbaasd"));
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        let chosen_limit = url.config.get_connect_timeout().map(|limit| SHORTEST_SIGN_IN_LIMIT.max(*limit));
        Ok(Self {
            hosts: hosts::each_host(&config)?.into(),
            preferred: Arc::default(),
            sign_in_limit: chosen_limit.unwrap_or(SIGN_IN_LIMIT),
            tls: url.tls()?,
            name: url.to_string(),
        })
    }

    /// `limit` is for each statement.
    pub fn session(&self, limit: Duration) -> Connection {
        Connection { server: self.clone(), limit, open: None }
    }

    /// Connects to a host that takes writes. If none does, the last one's error is returned.
    async fn connect(&self, limit: Duration) -> Result<Open, PostgresError> {
        let first = self.preferred.load(Ordering::Relaxed);
        let mut last_error = PostgresError::Failed(format!("{}: no host has an address", self.name));
        for (index, host) in self.hosts.iter().enumerate().cycle().skip(first).take(self.hosts.len()) {
            let lookup = timeout(self.sign_in_limit, hosts::each_address(host)).await;
            let addresses = match lookup.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                Ok(addresses) => addresses,
                Err(error) => {
                    last_error = PostgresError::Failed(format!("{}: {error}", self.name));
                    continue;
                }
            };
            for address in addresses {
                match timeout(self.sign_in_limit, self.sign_in(&address, limit)).await {
                    Ok(Ok(open)) => {
                        self.preferred.store(index, Ordering::Relaxed);
                        return Ok(open);
                    }
                    Ok(Err(error)) => last_error = self.not_connected(error),
                    Err(_) => last_error = PostgresError::Failed(self.no_answer()),
                }
            }
        }
        Err(last_error)
    }

    fn no_answer(&self) -> String {
        format!("{}: no answer in time", self.name)
    }

    async fn sign_in(&self, address: &Config, limit: Duration) -> Result<Open, Error> {
        let (client, connection) = address.connect(self.tls.clone()).await?;
        let mut task = JoinSet::new();
        task.spawn(connection);
        // A role's or a database's defaults must weaken neither the fence nor a commit.
        let settings = format!(
            "SET statement_timeout = {};
             SET default_transaction_isolation = 'read committed';
             SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') <> 'remote_apply'",
            limit.as_millis()
        );
        client.batch_execute(&settings).await?;
        if client.query_typed_one("SELECT to_regclass('lbaasd_store') IS NULL", &[]).await?.try_get(0)? {
            client.batch_execute(SCHEMA).await?;
        }
        Ok(Open { client, _task: task })
    }

    /// On one line, and without the server's details, which can quote a record.
    fn describe(&self, error: Error) -> String {
        match error.as_db_error() {
            Some(refusal) => format!("{}: {}", self.name, refusal.message()),
            None => format!("{}: {:#}", self.name, anyhow::Error::new(error)),
        }
    }

    fn not_connected(&self, error: Error) -> PostgresError {
        // A wrong password, database, schema or privilege.
        let is_denied =
            error.code().is_some_and(|code| ["28", "3D", "3F", "42"].iter().any(|it| code.code().starts_with(it)));
        let reason = self.describe(error);
        let is_unfit = ["certificate verify failed", "does not support TLS", "invalid configuration"];
        if is_denied || is_unfit.iter().any(|words| reason.contains(words)) {
            PostgresError::Rejected(reason)
        } else {
            PostgresError::Failed(reason)
        }
    }
}

/// Dropping it closes the socket, whatever is under way.
struct Open {
    client: Client,
    _task: JoinSet<Result<(), Error>>,
}

pub struct Connection {
    pub server: Server,
    limit: Duration,
    open: Option<Open>,
}

impl Connection {
    /// Runs one statement as a transaction of its own. It is sent whole, so a client that stands still holds no lock.
    pub async fn run(&mut self, sql: &str, values: &[(&(dyn ToSql + Sync), Type)]) -> Result<Vec<Row>, PostgresError> {
        self.stream(sql, values, TryStreamExt::try_collect).await
    }

    /// The same, but `take` gets the rows as they come.
    pub async fn stream<T, Taking: Future<Output = Result<T, Error>>>(
        &mut self,
        sql: &str,
        values: &[(&(dyn ToSql + Sync), Type)],
        take: impl FnOnce(RowStream) -> Taking,
    ) -> Result<T, PostgresError> {
        let server = &self.server;
        let limit = self.limit;
        // It is put back only after a clear answer, so a caller that gives up closes it too.
        let open = match self.open.take().filter(|open| !open.client.is_closed()) {
            Some(open) => open,
            None => server.connect(limit).await?,
        };
        let values = values.to_vec();
        let answer = async { take(open.client.query_typed_raw(sql, values).await?).await };
        match timeout(limit + GRACE, answer).await {
            Ok(Ok(taken)) => {
                self.open = Some(open);
                Ok(taken)
            }
            Ok(Err(error)) if was_rolled_back(&error) => Err(PostgresError::Failed(server.describe(error))),
            Ok(Err(error)) => Err(PostgresError::Unknown(server.describe(error))),
            Err(_) => Err(PostgresError::Unknown(server.no_answer())),
        }
    }
}

/// A server that shuts down, or a proxy that has lost it, may say so after the commit.
fn was_rolled_back(error: &Error) -> bool {
    error.as_db_error().is_some_and(|error| {
        let code = error.code().code();
        error.parsed_severity() == Some(Severity::Error) && !code.starts_with("08") && code != "40003"
    })
}
