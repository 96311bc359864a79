//! How much of its host a load balancer's haproxy may use.

use super::model::ProxySize;

/// How many replaced processes one load balancer may keep. Past this, the oldest is ended.
pub const MOST_RETIRED: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Confinement {
    pub size: ProxySize,
    pub connections: u32,
}

impl Confinement {
    /// The address space of one process. Without a flavor it is what its connections can need, with TLS.
    pub fn process_mebibytes(self) -> u64 {
        /// For the program, stick tables, certificates and some ten thousand checked members.
        const BASE: u64 = 448;
        /// The C library reserves this much, of which little is ever used.
        const EACH_THREAD: u64 = 64;
        const CONNECTIONS_IN_ONE: u64 = 8;
        let needed = BASE + EACH_THREAD * self.threads() + u64::from(self.connections) / CONNECTIONS_IN_ONE;
        self.size.memory.map_or(needed, |limit| u32::from(limit).into())
    }

    /// The descriptors of one process. Each other socket, a listener's or a check's, has a line of the configuration.
    pub fn descriptors(self, configuration: &str) -> u64 {
        const SPARE: u64 = 1024;
        2 * u64::from(self.connections) + configuration.lines().count() as u64 + SPARE
    }

    /// The memory of all its processes together. A reload needs room for two.
    pub fn cgroup_bytes(self) -> u64 {
        (2 * self.process_mebibytes()) << 20
    }

    /// The threads of all its processes together: those replaced, the one that is being replaced, and the new.
    pub fn cgroup_tasks(self) -> u64 {
        (MOST_RETIRED as u64 + 2) * self.threads()
    }

    fn threads(self) -> u64 {
        u8::from(self.size.threads).into()
    }
}
