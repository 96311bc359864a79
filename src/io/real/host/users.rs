//! The users that haproxy may run as on this host.

use std::fs;
use std::ops::Range;

/// Which user a proxy runs as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Users {
    /// One for each namespace, from a range that no distribution hands out.
    Own,
    /// In a container with too few ids for that.
    Nobody,
    /// In a user namespace whose only id is already an ordinary user outside.
    Unchanged,
}

impl Users {
    pub const OWN: Range<u32> = 1_900_000_000..1_900_000_000 + (1 << 24);
    pub const NOBODY: u32 = 65_534;

    pub fn available() -> Self {
        let of = |file| Self::within(&fs::read_to_string(file).unwrap_or_else(|_| format!("0 0 {}", u32::MAX)));
        let users = of("/proc/self/uid_map");
        let groups = of("/proc/self/gid_map");
        if users == groups { users } else { Self::Unchanged }
    }

    /// Whether lbaasd could have started a process that has this user.
    pub fn include(user: u32) -> bool {
        Self::OWN.contains(&user) || [Self::NOBODY, nix::unistd::geteuid().as_raw()].contains(&user)
    }

    fn within(id_map: &str) -> Self {
        let covers = |ids: Range<u32>| {
            id_map.lines().any(|line| match line.split_whitespace().flat_map(str::parse).collect::<Vec<u64>>()[..] {
                [first, _, count] => first <= ids.start.into() && u64::from(ids.end) <= first + count,
                _ => false,
            })
        };
        match (covers(Self::OWN), covers(Self::NOBODY..Self::NOBODY + 1)) {
            (true, _) => Self::Own,
            (false, true) => Self::Nobody,
            (false, false) => Self::Unchanged,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_user_depends_on_the_ids_that_are_mapped() {
        assert_eq!(Users::within("         0          0 4294967295\n"), Users::Own);
        assert_eq!(Users::within("0 1000 1\n1 100000 65536\n"), Users::Nobody);
        assert_eq!(Users::within("0 1000 1\n"), Users::Unchanged);
    }
}
