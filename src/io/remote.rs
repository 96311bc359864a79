//! Both ends of the greeting with which a link from another host begins.
//!
//! A host always proves its own key. It knows the controller by the key that it was given when it
//! joined, or else by the join token, which it then shows in turn.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use lbaasd_core::hash::sha256;
use lbaasd_core::model::{HostKey, HostName, Key, ProtocolVersion, PublicKey, Refusal, SecretBytes};
use lbaasd_core::plugin::{Action, Command};
use lbaasd_core::protocol::{Admission, Greeting, PROTOCOLS, negotiate};
use tokio::time::timeout;

use super::codec::{ByteStream, Frames};
use super::controller::{CommandError, Controller};
use super::link::{AgentEnd, ControllerEnd, Dialer};

/// For a connection and its handshake, since the kernel of a controller that stands still goes on accepting.
pub const ANSWER_LIMIT: Duration = Duration::from_millis(1500);

/// What the controller has to show.
pub enum Proof {
    Key(PublicKey),
    JoinToken(SecretBytes),
}

/// A host's way to its controller, and what it keeps to know that controller by.
pub trait Transport: Send + 'static {
    type Stream: ByteStream;

    /// Fails with [`ErrorKind::PermissionDenied`] when the other end lacks the proof.
    fn connect(&mut self, proof: &Proof) -> impl Future<Output = io::Result<Self::Stream>> + Send;
    fn join_token(&self) -> io::Result<SecretBytes>;
    fn controller_key(&self) -> Option<PublicKey>;
    fn keep_controller_key(&self, key: PublicKey) -> io::Result<()>;
}

#[derive(Clone)]
pub struct RemoteDialer<L> {
    pub line: L,
    pub host: HostName,
}

impl<L: Transport> Dialer for RemoteDialer<L> {
    async fn dial(&mut self) -> io::Result<AgentEnd> {
        if let Some(key) = self.line.controller_key() {
            match self.greet(Proof::Key(key)).await {
                // The host was deleted, or the controller has lost its store or its key.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => tracing::debug!("joining again: {error}"),
                other => return other,
            }
        }
        self.greet(Proof::JoinToken(self.line.join_token()?)).await
    }
}

impl<L: Transport> RemoteDialer<L> {
    async fn greet(&mut self, proof: Proof) -> io::Result<AgentEnd> {
        let stream = self.line.connect(&proof).await?;
        let join_token = if let Proof::JoinToken(token) = proof { Some(token) } else { None };
        let (link, controller) = greet(stream, self.host.clone(), join_token).await?;
        self.line.keep_controller_key(controller).map(|()| link)
    }
}

/// Also returns the key by which to know the controller from now on.
pub async fn greet(
    stream: impl ByteStream,
    host: HostName,
    join_token: Option<SecretBytes>,
) -> io::Result<(AgentEnd, PublicKey)> {
    let mut frames = Frames::new(stream);
    frames.send(&Greeting { protocols: PROTOCOLS, host, join_token }).await?;
    let reason = match frames.receive().await? {
        Admission::Admitted { protocol, controller, part_bytes } if PROTOCOLS.contains(&protocol) => {
            let frames = frames.in_parts_of(part_bytes);
            return Ok((frames.into_agent_end(ProtocolVersion(protocol)), controller));
        }
        Admission::Admitted { protocol, .. } => format!("It chose protocol {protocol}, which this agent lacks."),
        Admission::Stranger => "It does not know this host.".into(),
        Admission::Refused(reason) => reason,
    };
    Err(io::Error::new(ErrorKind::PermissionDenied, format!("the controller refused this host. {reason}")))
}

/// Calls every controller at once. Only the one that leads completes a handshake.
pub async fn first_to_answer<S>(calls: Vec<(String, impl Future<Output = io::Result<S>>)>) -> io::Result<S> {
    // With no other to turn to, a busy controller is waited for.
    let limit = if calls.len() > 1 { ANSWER_LIMIT } else { Duration::MAX };
    let mut under_way = FuturesUnordered::new();
    let mut kind = ErrorKind::Other;
    let mut complaints = BTreeSet::new();
    for (address, call) in calls {
        under_way.push(timeout(limit, call).map(|answer| (address, answer)));
    }
    while let Some((address, answer)) = under_way.next().await {
        let error = match answer.unwrap_or_else(|late| Err(late.into())) {
            Ok(stream) => return Ok(stream),
            Err(error) => error,
        };
        complaints.insert(match error.kind() {
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => {
                format!("{address}: it hung up, as one that stands by does")
            }
            _ => format!("{address}: {error}"),
        });
        if error.kind() == ErrorKind::PermissionDenied {
            kind = error.kind();
        }
    }
    Err(io::Error::new(kind, Vec::from_iter(complaints).join("; ")))
}

/// The controller's end.
#[derive(Clone)]
pub struct Acceptor {
    pub controller: Controller,
    pub key: PublicKey,
    pub part_bytes: usize,
}

impl Acceptor {
    /// `peer` is the key that the other end has proved to hold. With no `join_token`, nobody joins.
    pub async fn admit(
        &self,
        stream: impl ByteStream,
        peer: &PublicKey,
        join_token: Option<&SecretBytes>,
    ) -> anyhow::Result<Option<ControllerEnd>> {
        let mut frames = Frames::new(stream);
        let admission = self.judge(frames.receive().await?, peer, join_token).await?;
        frames.send(&admission).await?;
        match admission {
            Admission::Admitted { protocol, part_bytes, .. } => {
                Ok(Some(frames.in_parts_of(part_bytes).into_link(ProtocolVersion(protocol))))
            }
            Admission::Stranger => Ok(None),
            Admission::Refused(reason) => Err(anyhow::Error::msg(reason)),
        }
    }

    async fn judge(
        &self,
        greeting: Greeting,
        peer: &PublicKey,
        join_token: Option<&SecretBytes>,
    ) -> Result<Admission, CommandError> {
        // Values are not checked as they are decoded, and this one comes from a stranger.
        let checked = greeting.host.parse::<HostName>().map_err(|rule| format!("The host's name {rule}."));
        let (protocol, host) =
            match negotiate(&greeting.protocols, &PROTOCOLS).and_then(|protocol| Ok((protocol, checked?))) {
                Ok(agreed) => agreed,
                Err(reason) => return Ok(Admission::Refused(reason)),
            };
        // Comparing digests tells nothing by its timing.
        let digest = |token: &SecretBytes| sha256(token.reveal());
        let outcome = match greeting.join_token {
            Some(shown) if Some(digest(&shown)) != join_token.map(digest) => {
                return Ok(Admission::Refused("The join token is wrong.".into()));
            }
            Some(_) => self.controller.execute(Command::internal(Action::Join(host, peer.clone()))).await.map(drop),
            // Only another controller has this key, and its agents count as local.
            None if *peer == self.key => Ok(()),
            None => match self
                .controller
                .snapshot()
                .ok_or(CommandError::NotStored)?
                .records
                .find::<HostKey>(Key::Name(peer.0.clone()))
            {
                None => return Ok(Admission::Stranger),
                Some(known) if known.host == host => Ok(()),
                Some(known) => Err(Refusal::IdentityOfOtherHost(known.host.clone()).into()),
            },
        };
        match outcome {
            Ok(()) => {
                let part_bytes = (ProtocolVersion(protocol) > ProtocolVersion::V1).then_some(self.part_bytes);
                Ok(Admission::Admitted { protocol, controller: self.key.clone(), part_bytes })
            }
            Err(CommandError::Refused(refusal)) => Ok(Admission::Refused(refusal.to_string())),
            Err(unavailable) => Err(unavailable),
        }
    }
}
