//! Named network namespaces, kept where `ip netns` finds them.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use lbaasd_core::protocol::Owner;
use nix::errno::Errno;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::statfs::{NSFS_MAGIC, fstatfs};

use super::netlink::Netlink;
use super::sysctls::Sysctls;
use crate::io::real::state_dir::found;

const FOLDER: &str = "/run/netns";

#[derive(Clone)]
pub struct Namespace(Arc<File>);

impl Namespace {
    /// Checks that this process may make namespaces, and shares their folder with other mount
    /// namespaces as `ip netns` does.
    pub async fn prepare_host() -> anyhow::Result<()> {
        on_own_thread(|| Ok(unshare(CloneFlags::CLONE_NEWNET)?)).await.context("cannot make a network namespace")?;
        let share = || mount(None::<&str>, FOLDER, None::<&str>, MsFlags::MS_SHARED | MsFlags::MS_REC, None::<&str>);
        let prepare = || {
            fs::create_dir_all(FOLDER)?;
            if share() == Err(Errno::EINVAL) {
                mount(Some(FOLDER), FOLDER, None::<&str>, MsFlags::MS_BIND | MsFlags::MS_REC, None::<&str>)?;
            }
            io::Result::Ok(share()?)
        };
        prepare().with_context(|| format!("cannot mount on {FOLDER}"))
    }

    /// A connection to a namespace that ends with it, for trying what the kernel can do.
    pub async fn scratch() -> io::Result<Netlink> {
        on_own_thread(|| unshare(CloneFlags::CLONE_NEWNET).map_err(io::Error::from).and_then(|()| Netlink::connect()))
            .await
    }

    pub fn open(id: impl Into<Owner> + Copy) -> io::Result<Option<Self>> {
        // A plain file there is what a crash before the mount leaves behind.
        Ok(found(File::open(path(id)))?.and_then(Self::of))
    }

    pub fn of(file: File) -> Option<Self> {
        fstatfs(&file).is_ok_and(|found| found.filesystem_type() == NSFS_MAGIC).then(|| Self(Arc::new(file)))
    }

    pub fn require(id: impl Into<Owner> + Copy) -> anyhow::Result<Self> {
        Self::open(id)?.context("the namespace is missing")
    }

    /// The namespace gets its name last, so one that has a name is complete.
    pub async fn create(id: impl Into<Owner> + Copy + Send) -> anyhow::Result<()> {
        if Self::open(id)?.is_some() {
            return Ok(());
        }
        let (file, netlink) = on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET)?;
            Sysctls::of_namespace(false).write()?;
            Ok((File::open("/proc/thread-self/ns/net")?, Netlink::connect()?))
        })
        .await?;
        netlink.set(rtnetlink::LinkUnspec::new_with_name("lo").up()).await?;
        Self::name(id, &format!("/proc/self/fd/{}", file.as_raw_fd()))
    }

    /// Names the namespace that a file stands for, such as a process's. A name is lost when it is
    /// deleted by hand, and with lbaasd's own mount namespace if it has one.
    pub fn name(id: impl Into<Owner> + Copy, source: &str) -> anyhow::Result<()> {
        File::create(path(id))?;
        Ok(mount(Some(source), &path(id), None::<&str>, MsFlags::MS_BIND, None::<&str>)?)
    }

    pub fn delete(id: impl Into<Owner> + Copy) -> anyhow::Result<()> {
        match umount2(&path(id), MntFlags::MNT_DETACH) {
            Ok(()) | Err(Errno::ENOENT | Errno::EINVAL) => Ok(found(fs::remove_file(path(id))).map(drop)?),
            Err(error) => Err(error.into()),
        }
    }

    /// Sockets and child processes that `work` makes belong to the namespace.
    pub async fn enter<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let file = self.0.clone();
        on_own_thread(move || setns(&*file, CloneFlags::CLONE_NEWNET).map_err(io::Error::from).and_then(|()| work()))
            .await
    }

    /// Like [`Self::enter`] without its thread, for work that neither waits nor panics.
    pub fn request<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let home = File::open("/proc/thread-self/ns/net")?;
        setns(&*self.0, CloneFlags::CLONE_NEWNET)?;
        let result = work();
        if let Err(error) = setns(home, CloneFlags::CLONE_NEWNET) {
            // Whatever ran on this thread next would run in a tenant's network.
            tracing::error!("cannot leave a namespace: {error}");
            std::process::abort();
        }
        result
    }

    pub fn netlink(&self) -> io::Result<Netlink> {
        self.request(Netlink::connect)
    }

    pub fn descriptor(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// A small number that no other living namespace on this kernel has.
    pub fn number(&self) -> io::Result<u32> {
        Ok(u32::try_from(self.0.metadata()?.ino() % (1 << 24)).unwrap_or_default())
    }
}

fn path(id: impl Into<Owner> + Copy) -> PathBuf {
    Path::new(FOLDER).join(id.into().to_string())
}

/// A thread that has changed its namespace must not go back to a pool.
async fn on_own_thread<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    let runtime = tokio::runtime::Handle::current();
    let (sender, result) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().name("namespace".into()).spawn(move || {
        let _inside_runtime = runtime.enter();
        drop(sender.send(work()));
    })?;
    result.await.map_err(io::Error::other)?
}
