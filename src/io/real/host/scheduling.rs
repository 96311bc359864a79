//! Telling the kernel's scheduler about another process.

use std::{fs, io};

use lbaasd_core::dataplane::haproxy::TimeSlice;
use nix::errno::Errno;
use nix::libc;
use rustix::process::{Pid, getpriority_process};

use super::process::Process;

/// Each thread keeps its policy and its nice value. Linux before 6.12 takes the call, and changes nothing.
pub fn set_time_slice(process: &Process, slice: TimeSlice) -> io::Result<()> {
    let nanoseconds = match slice {
        TimeSlice::Short => 100_000,
        TimeSlice::Default => 0,
    };
    for entry in fs::read_dir(format!("/proc/{}/task", process.pid()))? {
        let thread: i32 = entry?.file_name().to_string_lossy().parse().map_err(io::Error::other)?;
        let mut attributes = libc::sched_attr {
            size: size_of::<libc::sched_attr>() as u32,
            sched_policy: 0,
            sched_flags: libc::SCHED_FLAG_KEEP_POLICY as u64,
            sched_nice: getpriority_process(Pid::from_raw(thread))?,
            sched_priority: 0,
            sched_runtime: nanoseconds,
            sched_deadline: 0,
            sched_period: 0,
        };
        #[expect(unsafe_code, reason = "sched_setattr has no safe wrapper")]
        // SAFETY: the kernel reads `size` bytes of a value that outlives the call, and writes only to its `size`.
        Errno::result(unsafe { libc::syscall(libc::SYS_sched_setattr, thread, &raw mut attributes, 0) })?;
    }
    Ok(())
}
