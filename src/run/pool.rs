//! Job slots shared by all of one user's hipdrv processes, for builds with no jobserver.
//!
//! A slot is a lock on one byte of one file, so the kernel frees it when its holder dies.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use crate::sys::disk::entry::private_folder;
use crate::sys::env::Env;

pub struct Pool {
    file: PathBuf,
    first: u64,
    size: u64,
}

impl Pool {
    /// Pools with different `number`s share nothing.
    pub fn open(env: &Env, number: u32, size: usize) -> Option<Self> {
        // Not TMPDIR, which some build tools set anew for each command.
        let parent = env.path("XDG_RUNTIME_DIR").filter(|folder| folder.is_dir()).unwrap_or("/tmp".into());
        let folder = parent.join(format!("hipdrv-slots-{}", rustix::process::geteuid().as_raw()));
        private_folder(&folder).ok()?;
        Some(Self { first: u64::from(number) << 16, ..Self::in_file(folder.join("slots"), size) })
    }

    pub fn in_file(file: PathBuf, size: usize) -> Self {
        Self { file, first: 0, size: size.min(1 << 16) as u64 }
    }

    /// Takes `count` of the first `among` slots, or none. They are held until the file is closed.
    pub fn try_take(&self, count: u64, among: u64) -> std::io::Result<Option<File>> {
        let file = File::options().create(true).append(true).open(&self.file)?;
        let mut taken = 0;
        for slot in self.first..self.first + self.size.min(among) {
            let lock = libc::flock {
                l_type: libc::F_WRLCK as _,
                l_whence: 0,
                l_start: slot as _,
                l_len: 1,
                l_pid: 0,
            };
            // SAFETY: the call only reads `lock`.
            if unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &lock) } == 0 {
                taken += 1;
            } else if let error = std::io::Error::last_os_error()
                && error.kind() != std::io::ErrorKind::WouldBlock
            {
                return Err(error);
            }
            if taken == count {
                return Ok(Some(file));
            }
        }
        Ok(None)
    }
}
