//! Starting a daemon with no more of root's powers than it needs.

use std::io;

use rustix::io::Errno;
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set, set_no_new_privs};
use tokio::process::{Child, Command};

use super::namespace::Namespace;

/// Neither the program nor any that it runs can ever have other capabilities than these.
pub async fn spawn_with_only(kept: CapabilitySet, namespace: &Namespace, mut command: Command) -> io::Result<Child> {
    // Both settings belong to the thread, which ends after this. So no `fork` of all of lbaasd is needed.
    let spawn = move || {
        set_no_new_privs(true)?;
        for capability in (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit)) {
            match if kept.contains(capability) { Ok(()) } else { remove_capability_from_bounding_set(capability) } {
                // Past the last that this kernel knows, or in a container without CAP_SETPCAP.
                Err(Errno::INVAL | Errno::PERM) => break,
                other => other?,
            }
        }
        command.spawn()
    };
    namespace.enter(spawn).await
}
