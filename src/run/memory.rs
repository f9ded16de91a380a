//! How many compilers the free memory allows.

use std::fs;
use std::path::Path;
use std::sync::OnceLock;
use std::task::Waker;

use super::pool::{Busy, Lease, Pool};
use crate::sys::env::Env;

/// A heavy HIP compile takes about this much; with less to spare, no job is added.
const FOR_A_NEW_JOB: u64 = 2 << 30;
/// A job that has just started holds little yet, so each running one is given room to grow.
const FOR_GROWTH: u64 = 512 << 20;

/// Reservations count in these. Jobs of under two need none.
const UNIT: u64 = 256 << 20;
/// A job that asks for this much runs alone.
pub const ALL_MEMORY: u64 = u64::MAX;
/// No process group has this number.
const POOL: u32 = u32::MAX - 1;

/// Where one version of Linux's control groups tells of memory.
struct Cgroups {
    /// This stands before the process's own group in `/proc/self/cgroup`.
    label: &'static str,
    folder: &'static str,
    limit: &'static str,
    used: &'static str,
}

const CGROUPS: [Cgroups; 2] = [
    Cgroups { label: "0::/", folder: "sys/fs/cgroup", limit: "memory.max", used: "anon " },
    Cgroups {
        label: ":memory:/",
        folder: "sys/fs/cgroup/memory",
        limit: "memory.limit_in_bytes",
        used: "total_rss ",
    },
];

/// The machine's memory, shared out among the heavy jobs of all of a user's hipdrv processes.
pub struct Reservations {
    pool: Option<Pool>,
    units: OnceLock<u64>,
}

impl Reservations {
    pub fn open(env: &Env) -> Self {
        Self { pool: Pool::open(env, POOL, usize::MAX), units: OnceLock::new() }
    }

    #[cfg(test)]
    pub fn in_file(file: std::path::PathBuf, bytes: u64) -> Self {
        Self { pool: Some(Pool::in_file(file, usize::MAX)), units: (bytes / UNIT).into() }
    }

    /// A small job needs no lease. A job that is larger than the machine gets all of it.
    pub fn try_reserve(&self, bytes: u64, waker: &Waker) -> Result<Option<Lease>, Busy> {
        let Some(pool) = self.pool.as_ref().filter(|_| bytes >= 2 * UNIT) else { return Ok(None) };
        // A tenth is left for all else.
        let of_machine = || total_memory().map_or(u64::MAX, |bytes| (bytes / 10 * 9 / UNIT).max(1));
        let units = *self.units.get_or_init(of_machine);
        pool.acquire(bytes.div_ceil(UNIT).min(units), units, waker)
    }
}

pub fn total_memory() -> Option<u64> {
    memory(Path::new("/"), false)
}

/// Returns how many jobs may be running, in all processes together, once one more has started.
pub fn affordable_jobs() -> u64 {
    affordable_under(Path::new("/"))
}

fn affordable_under(root: &Path) -> u64 {
    let jobs = |spare: u64| spare.checked_sub(FOR_A_NEW_JOB).map_or(0, |rest| 1 + rest / FOR_GROWTH);
    memory(root, true).map_or(u64::MAX, jobs)
}

/// Returns the least that the machine and the limits of a container or batch job allow, or leave spare.
fn memory(root: &Path, only_spare: bool) -> Option<u64> {
    let label = if only_spare { "MemAvailable:" } else { "MemTotal:" };
    let machine = number(&root.join("proc/meminfo"), label).map(|kib| kib * 1024);
    let groups = fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let limits = CGROUPS.iter().flat_map(|version| {
        let own = groups.lines().find_map(|line| Some(line.split_once(version.label)?.1)).unwrap_or_default();
        Path::new(own).ancestors().filter_map(move |group| {
            let folder = root.join(version.folder).join(group);
            let limit = number(&folder.join(version.limit), "")?;
            let used = if only_spare { number(&folder.join("memory.stat"), version.used) } else { None };
            Some(limit.saturating_sub(used.unwrap_or(0)))
        })
    });
    limits.chain(machine).min()
}

fn field(file: &Path, label: &str) -> Option<String> {
    fs::read_to_string(file).ok()?.lines().find_map(|line| line.strip_prefix(label)).map(str::to_owned)
}

fn number(file: &Path, label: &str) -> Option<u64> {
    field(file, label)?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_counts() {
        let root = tempfile::tempdir().unwrap();
        assert_eq!(affordable_under(root.path()), u64::MAX);
        let steps = [
            ("proc/meminfo", "MemFree: 1 kB\nMemAvailable:   10485760 kB\n", 17),
            ("sys/fs/cgroup/memory.max", "max\n", 17),
            ("sys/fs/cgroup/memory.max", "6442450944\n", 9),
            ("sys/fs/cgroup/job/memory.max", "4294967296\n", 9),
            ("proc/self/cgroup", "0::/job/step\n", 5),
            ("sys/fs/cgroup/job/memory.stat", "anon 2147483648\nfile 2147483648\n", 1),
            ("proc/meminfo", "MemAvailable: 1048576 kB\n", 0),
        ];
        for (file, text, jobs) in steps {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
            assert_eq!(affordable_under(root.path()), jobs, "after {file}");
        }
    }
}
