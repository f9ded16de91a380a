//! Tells whether a file has changed since this process began, by the clock that its file system uses.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::sys::disk::Stamp;
use crate::sys::threads::OnceMap;

const SECOND: i128 = 1_000_000_000;
/// Some file systems keep times to one or two seconds.
const COARSEST_TIME: i128 = 2 * SECOND;
const MAX_TICKS: usize = 100;
/// A file that last changed this long before our start is old by any server's clock.
const LARGEST_LAG: i128 = 24 * 3600 * SECOND;
/// A server whose clock cannot be read is taken to be this far behind, which is the most that Kerberos allows.
const ASSUMED_LAG: i128 = 300 * SECOND;
/// The `statfs` types of NFS, SMB, SMB2, CIFS, Lustre, GPFS, BeeGFS, Ceph, AFS, 9P and FUSE.
const NETWORK_TYPES: [u32; 11] = [
    0x6969,
    0x517b,
    0xfe53_4d42,
    0xff53_4d42,
    0x0bd0_0bd0,
    0x4750_4653,
    0x1983_0326,
    0x00c3_6400,
    0x5346_414f,
    0x0102_1997,
    0x6573_5546,
];

/// Times are in nanoseconds since 1970.
pub struct FileClock {
    started: i128,
    /// How far each device's clock is behind ours.
    lags: OnceMap<u64, i128>,
}

fn nanoseconds((seconds, rest): (i64, i64)) -> i128 {
    i128::from(seconds) * SECOND + i128::from(rest)
}

fn now(clock: ClockId) -> i128 {
    let time = clock_gettime(clock);
    nanoseconds((time.tv_sec, time.tv_nsec))
}

/// Returns the device of the file that has `stamp`: the one at `path`, or the one that a link there leads to.
fn device_of(path: &Path, stamp: &Stamp) -> Option<u64> {
    let has_stamp = |found: &Metadata| Stamp::from(found) == *stamp;
    let own = path.symlink_metadata().ok().filter(has_stamp);
    Some(own.or_else(|| path.metadata().ok().filter(has_stamp))?.dev())
}

/// Measures how far the clock of `device` lags, by the time of a new file near `path`.
fn measure_lag(path: &Path, device: u64) -> i128 {
    let real = path.canonicalize().unwrap_or_default();
    let places = [Path::new(".").join(path).with_file_name(""), real.with_file_name(""), real];
    let is_on_device = |place: &&PathBuf| place.metadata().is_ok_and(|found| found.dev() == device);
    // Under an overlay, a folder and its files may show different devices.
    let place = places.iter().find(is_on_device).unwrap_or(&places[0]);
    if !rustix::fs::statfs(place).is_ok_and(|found| NETWORK_TYPES.contains(&(found.f_type as u32))) {
        return 0;
    }
    match tempfile::tempfile_in(place).and_then(|file| file.metadata()) {
        Ok(new) => (now(ClockId::Realtime) - nanoseconds(Stamp::from(&new).changed)).max(0),
        Err(_) => ASSUMED_LAG,
    }
}

impl FileClock {
    pub fn start() -> Self {
        Self { started: now(ClockId::Realtime), lags: OnceMap::default() }
    }

    /// File times come from a clock that ticks every few milliseconds. Once it has passed our start, any edit
    /// gets a later time than that; so no compile may read a file before.
    pub fn wait_for_tick(&self) {
        let period = i128::from(rustix::time::clock_getres(ClockId::RealtimeCoarse).tv_nsec);
        // The bound is for a clock that was set back.
        for _ in 0..MAX_TICKS {
            let last_tick = now(ClockId::RealtimeCoarse);
            if last_tick > self.started {
                return;
            }
            let until_next = (last_tick + period - now(ClockId::Realtime)).clamp(period / 8, period);
            std::thread::sleep(Duration::from_nanos(until_next as u64));
        }
    }

    /// Whether the file at `path`, which has `stamp`, has stayed as it is since before any compile of ours.
    pub fn is_settled(&self, path: &Path, stamp: &Stamp) -> bool {
        self.is_settled_on(path, stamp, || device_of(path, stamp))
    }

    /// The same, for a caller that knows the file's device. Only a young file's is asked for.
    pub fn is_settled_on(&self, path: &Path, stamp: &Stamp, device: impl FnOnce() -> Option<u64>) -> bool {
        let coarseness = if stamp.changed.1 == 0 { COARSEST_TIME } else { 0 };
        let age = self.started - nanoseconds(stamp.changed) - coarseness;
        if !(0..LARGEST_LAG).contains(&age) {
            return age >= 0;
        }
        device().is_some_and(|device| age >= self.lags.get_or_init(device, || measure_lag(path, device)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_behind_a_link_goes_by_the_clock_of_its_own_disk() {
        let (folder, elsewhere) = (tempfile::tempdir().unwrap(), Path::new("/dev/null"));
        let link = folder.path().join("link");
        std::os::unix::fs::symlink(elsewhere, &link).unwrap();
        for found in [link.metadata().unwrap(), link.symlink_metadata().unwrap()] {
            assert_eq!(device_of(&link, &Stamp::from(&found)), Some(found.dev()));
            assert_eq!(measure_lag(&link, found.dev()), 0);
        }
    }

    #[test]
    fn a_file_is_settled_once_it_is_older_than_its_clocks_lag() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (stamp, device) = (Stamp::of(file.path()).unwrap(), file.path().metadata().unwrap().dev());
        for (age, lag, is_settled) in [(5, 0, true), (-5, 0, false), (5, 60, false), (65, 60, true)] {
            let started = nanoseconds(stamp.changed) + age * SECOND;
            let clock = FileClock { started, lags: OnceMap::default() };
            clock.lags.get_or_init(device, || lag * SECOND);
            assert_eq!(clock.is_settled(file.path(), &stamp), is_settled, "{age} {lag}");
        }
    }
}
