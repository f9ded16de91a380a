//! The line on a terminal that says which jobs a slow compile is still running.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rustix::process::getpgrp;
use rustix::termios::{tcgetpgrp, tcgetwinsize};

use crate::job::{Job, JobKind};
use crate::sys::env::Env;
use crate::sys::process::supervisor;
use crate::sys::streams::{ERASE_LINE, SHOWS_STATUS_LINE, erase_status_line};

const QUIET_TIME: Duration = Duration::from_secs(2);
const USUAL_COLUMNS: usize = 80;

pub struct StatusLine {
    /// This is `None` where no line is to be shown.
    started: Option<Instant>,
    text: String,
}

impl StatusLine {
    pub fn new(env: &Env) -> Self {
        // The other jobs of a parallel make would write their messages into the line.
        let flags = env.text("MAKEFLAGS").unwrap_or_default();
        let is_shared = flags.split(' ').any(|flag| flag.starts_with("-j") && flag != "-j1");
        let is_wanted =
            io::stderr().is_terminal() && env.get("TERM").is_some_and(|kind| kind != "dumb") && !is_shared;
        if is_wanted {
            supervisor::at_end(erase_status_line);
        }
        Self { started: is_wanted.then(Instant::now), text: String::new() }
    }

    /// Brings the line up to date. Returns how long it stays so.
    pub fn update(&mut self, running: &[&Job], done: usize, total: usize) -> Duration {
        let Some(elapsed) = self.started.map(|started| started.elapsed()) else { return Duration::MAX };
        let is_in_background = || tcgetpgrp(io::stderr()).is_ok_and(|group| group != getpgrp());
        if elapsed >= QUIET_TIME && !is_in_background() {
            let names: Vec<String> = running.iter().copied().map(name).collect();
            let names = if names.is_empty() { "waiting for a job slot".into() } else { names.join(", ") };
            let text = format!("hipdrv: {} s, {done}/{total} done: {names}", elapsed.as_secs());
            let columns = tcgetwinsize(io::stderr()).map_or(0, |size| size.ws_col.into());
            self.draw(fitted(&text, if columns == 0 { USUAL_COLUMNS } else { columns }));
        }
        Duration::from_secs(elapsed.as_secs() + 1) - elapsed
    }

    fn draw(&mut self, text: String) {
        supervisor::halt_if_dying();
        let mut stderr = io::stderr().lock();
        if !SHOWS_STATUS_LINE.swap(true, Ordering::Relaxed) || text != self.text {
            let _ = stderr.write_all(format!("{ERASE_LINE}{text}").as_bytes());
            self.text = text;
        }
    }
}

fn name(job: &Job) -> String {
    let source =
        job.source.as_ref().and_then(|source| source.file_name()).map(|name| format!("{} ", name.display()));
    let is_link = matches!(job.kind(), JobKind::DeviceLink | JobKind::HostLink);
    format!("{}{}{}", source.unwrap_or_default(), job.side, if is_link { " link" } else { "" })
}

/// A line that wraps cannot be erased, so this keeps off the last column and counts whatever is not
/// ASCII as two.
fn fitted(text: &str, columns: usize) -> String {
    let mut used = 0;
    let fits = |letter: &char| {
        used += if letter.is_ascii() { 1 } else { 2 };
        used < columns
    };
    text.chars().map(|letter| if letter.is_control() { '?' } else { letter }).take_while(fits).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_can_neither_wrap_the_line_nor_steer_the_terminal() {
        for (text, expected) in [("abcdefgh", "abcde"), ("核核核.hip", "核核"), ("a\n\x1b[J", "a??[J")] {
            assert_eq!(super::fitted(text, 6), expected);
        }
    }
}
