//! How much of its host a load balancer's haproxy may use.

use super::old_workers::MOST_OLD_WORKERS;
use crate::model::ProxySize;
use crate::protocol::ProxySpec;

/// For the listeners that set no limit, which share them. Each costs memory even while unused.
const DEFAULT_CONNECTIONS: u32 = 4_096;
/// Unless a flavor says otherwise.
pub const MOST_CONNECTIONS: u32 = 50_000;
/// For its listeners, its sessions with the agent, and the like.
pub const SPARE_DESCRIPTORS: u64 = 1_024;

/// Each thread's stack counts against the address space. The usual default is four times this.
pub const STACK_MEBIBYTES: u64 = 2;

/// What a connection with TLS takes beside its buffers.
const CONNECTION_KIBIBYTES: u64 = 64;
const BUFFERS_IN_A_CONNECTION: u64 = 4;
const DEFAULT_BUFFER_KIBIBYTES: u64 = 16;
/// What is set aside for the smallest configuration.
const LEAST_CONFIGURATION_MEBIBYTES: u64 = 8;

/// That of the process, which all listeners share.
pub fn connection_limit(spec: &ProxySpec) -> u32 {
    let own_limits = spec.proxied().filter_map(|(_, listener)| listener.options.connection_limit.ceiling());
    let shared = has_unlimited_listener(spec).then_some(DEFAULT_CONNECTIONS);
    let needed = own_limits.chain(shared).fold(0, u32::saturating_add).min(MOST_CONNECTIONS);
    spec.size.connections.map_or(needed, u32::from)
}

pub fn has_unlimited_listener(spec: &ProxySpec) -> bool {
    spec.proxied().any(|(_, listener)| listener.options.connection_limit.ceiling().is_none())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Confinement {
    pub size: ProxySize,
    pub connections: u32,
    pub buffer_kibibytes: u64,
    /// An estimate of the memory that the listeners, pools and members take.
    pub configuration_kibibytes: u64,
}

impl Confinement {
    /// The error completes "'flavor_data' ...".
    pub fn check_flavor(size: ProxySize) -> Result<(), String> {
        let least = Self::least_flavor_mebibytes(size);
        match size.memory {
            Some(memory) if u64::from(u32::from(memory)) < least => {
                Err(format!("has a 'memory_mb' that must be at least {least} for its 'threads' and 'max_connections'"))
            }
            _ => Ok(()),
        }
    }

    /// The least `memory_mb` in which a flavor's threads and connections leave room for a small load balancer.
    pub fn least_flavor_mebibytes(size: ProxySize) -> u64 {
        let connections = size.connections.map_or(DEFAULT_CONNECTIONS, u32::from);
        let idle = Self { size, connections, buffer_kibibytes: DEFAULT_BUFFER_KIBIBYTES, configuration_kibibytes: 0 }
            .idle_mebibytes();
        // A quarter is for the clients.
        (idle * 4).div_ceil(3)
    }

    /// The address space of one process. It always holds the configuration, so that whatever runs can be started again.
    pub fn process_mebibytes(self) -> u64 {
        match self.flavor_mebibytes() {
            Some(flavor) => flavor.max(self.idle_mebibytes() + flavor / 4),
            None => self.default_mebibytes(),
        }
    }

    /// Without a flavor's limit, there is room for all of its connections to use TLS.
    fn default_mebibytes(self) -> u64 {
        /// For the program and its stick tables.
        const BASE: u64 = 192;
        const USUAL_CONFIGURATION: u64 = 256;
        /// The C library reserves this much, of which little is ever used.
        const EACH_THREAD: u64 = 64;
        let configuration = self.configuration_mebibytes().max(USUAL_CONFIGURATION);
        BASE + configuration
            + EACH_THREAD * self.threads()
            + u64::from(self.connections) * self.connection_kibibytes() / 1024
    }

    fn connection_kibibytes(self) -> u64 {
        CONNECTION_KIBIBYTES + BUFFERS_IN_A_CONNECTION * self.buffer_kibibytes
    }

    /// What a process takes before its first client.
    fn idle_mebibytes(self) -> u64 {
        const PROGRAM: u64 = 32;
        let threads = self.threads() * (STACK_MEBIBYTES + 1);
        let descriptor_tables = u64::from(self.connections) * (384 + 8 * self.threads());
        PROGRAM + threads + (descriptor_tables >> 20) + self.configuration_mebibytes()
    }

    /// It grows in large steps, since a new limit takes a reload.
    fn configuration_mebibytes(self) -> u64 {
        self.configuration_kibibytes.div_ceil(1024).next_power_of_two().max(LEAST_CONFIGURATION_MEBIBYTES)
    }

    /// How many TLS connections fit in a flavor's memory. If haproxy is left to work that out, it refuses to start
    /// unless there are also buffers for all its other connections at once.
    pub fn tls_connections(self) -> Option<u64> {
        self.flavor_mebibytes()?;
        Some((self.process_mebibytes() - self.idle_mebibytes()) * 1024 / self.connection_kibibytes())
    }

    /// How many heaps the C library may make within a flavor's memory. By itself it reserves 64 MiB for each thread
    /// until the address space is used up, and haproxy then crashes or hangs.
    pub fn malloc_arenas(self) -> Option<u64> {
        const MEBIBYTES_FOR_EACH: u64 = 512;
        Some((self.flavor_mebibytes()? / MEBIBYTES_FOR_EACH).max(1))
    }

    fn flavor_mebibytes(self) -> Option<u64> {
        self.size.memory.map(|limit| u32::from(limit).into())
    }

    /// The descriptors of one process. Each other socket, a listener's or a check's, has a line of the configuration.
    pub fn descriptors(self, configuration: &str) -> u64 {
        2 * u64::from(self.connections) + configuration.lines().count() as u64 + SPARE_DESCRIPTORS
    }

    /// The memory of all its processes together. A reload needs room for two.
    pub fn cgroup_bytes(self) -> u64 {
        (2 * self.process_mebibytes()) << 20
    }

    /// The threads of all its processes together: those replaced, the one that is being replaced, and the new.
    pub fn cgroup_tasks(self) -> u64 {
        (MOST_OLD_WORKERS as u64 + 2) * self.threads()
    }

    fn threads(self) -> u64 {
        u8::from(self.size.threads).into()
    }
}
