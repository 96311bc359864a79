//! A TCP member that tells each client who it is, and where it sees the client.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

/// The length of the answer to the line `big`, which takes many full packets.
pub const BIG_ANSWER: usize = 200_000;

/// Answers every line on this port of the calling thread's namespace, until the test ends.
pub fn greet_on(port: u16, name: &str) {
    let (listener, name) = (TcpListener::bind(("::", port)).unwrap(), name.to_owned());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let Ok(client) = stream.peer_addr() else { continue };
            let greeting = format!("{name} {}\n", client.ip().to_canonical());
            let lines = BufReader::new(stream.try_clone().unwrap()).lines().map_while(Result::ok);
            let answer =
                move |line: String| if line == "big" { "x".repeat(BIG_ANSWER) + "\n" } else { greeting.clone() };
            std::thread::spawn(move || lines.map(answer).try_for_each(|text| stream.write_all(text.as_bytes())));
        }
    });
}

/// A connection that has had its first answer.
pub struct Conversation {
    stream: BufReader<TcpStream>,
    pub member: String,
    /// The address from which the member got it.
    pub seen_from: IpAddr,
}

impl Conversation {
    pub fn open(to: impl Into<SocketAddr>) -> io::Result<Self> {
        Self::open_within(to, Duration::from_secs(10))
    }

    pub fn open_within(to: impl Into<SocketAddr>, patience: Duration) -> io::Result<Self> {
        let stream = TcpStream::connect_timeout(&to.into(), patience)?;
        stream.set_read_timeout(Some(patience))?;
        let mut stream = BufReader::new(stream);
        let greeting = say(&mut stream, "hello")?;
        let (member, from) = greeting.split_once(' ').ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(Self { member: member.into(), seen_from: from.parse().unwrap(), stream })
    }

    #[track_caller]
    pub fn many(to: impl Into<SocketAddr>, count: usize) -> Vec<Self> {
        let to = to.into();
        (0..count).map(|_| Self::open(to).unwrap()).collect()
    }

    pub fn say(&mut self, line: &str) -> io::Result<String> {
        say(&mut self.stream, line)
    }

    /// Whether the same member still answers on it.
    pub fn goes_on(&mut self) -> bool {
        self.say("again").is_ok_and(|answer| answer.split(' ').next() == Some(&self.member))
    }
}

fn say(stream: &mut BufReader<TcpStream>, line: &str) -> io::Result<String> {
    stream.get_mut().write_all(format!("{line}\n").as_bytes())?;
    let mut answer = String::new();
    stream.read_line(&mut answer)?;
    Ok(answer.trim_end().into())
}

/// How many of them each member has, as `a=3 b=1`.
pub fn members_of(conversations: &[Conversation]) -> String {
    super::tally(conversations.iter().map(|it| it.member.clone()))
}

/// Those that no longer go on.
pub fn broken<'a>(conversations: impl IntoIterator<Item = &'a mut Conversation>) -> usize {
    conversations.into_iter().map(Conversation::goes_on).filter(|goes_on| !goes_on).count()
}
