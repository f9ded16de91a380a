//! A shortcut is any way to spare work. Each has a folder here, and meets the others only through [`Shortcut`].
//!
//! - A shortcut gives clang's bytes, status and messages, or declines. It rests on what clang printed or made.
//! - An output names every shortcut that made it, also after it has been stored.
//! - A shortcut keeps nothing in the cache until [`Shortcut::keep`], so what fails verification is never kept.

pub mod cached_result;
pub mod cluster;
pub mod header_reuse;
pub mod kernels;
pub mod known_back_end;
pub mod twins;
pub mod unchanged_command;

mod output;
mod request;

use anyhow::Result;
use futures_util::future::BoxFuture;

pub use output::{CommandOutput, MadeBy, Outcome, Output, StoredFile};
pub use request::{CompileRequest, Request};

use crate::cache::{Key, Mark};
use crate::events::trace::{Cause, CauseKind};
use crate::events::{Event, Purpose};
use crate::exec::{JobContext, Session};

/// What the pipeline must know of a shortcut.
pub struct Info {
    /// Stored results name their shortcuts by this, and so do messages.
    pub name: &'static str,
    /// A report groups the reasons for which it declined under this kind.
    pub declines_as: Option<CauseKind>,
    pub trust: Trust,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trust {
    /// It only serves what was stored. If that is wrong, the plain result replaces it.
    Stored,
    /// It gives clang's bytes. After one difference it is off for that clang.
    Exact,
    /// The same, but it may give functions and data in another order.
    Reordering,
}

pub enum Answer {
    Served(Outcome),
    /// The request is not of the kind that it serves.
    Passed,
    Declined(Box<dyn std::error::Error + Send>),
}

impl Info {
    /// Logs why the shortcut does not serve.
    pub fn decline(&self, context: &JobContext, why: &dyn std::error::Error) {
        context.log(match self.declines_as {
            Some(kind) => Event::Declined(Cause { kind, subject: why.to_string() }),
            None => Event::Note(why.to_string()),
        });
    }
}

impl Answer {
    /// Declines if `error` is the shortcut's own kind of reason, and fails the job if it is not.
    pub fn declined_if<R: std::error::Error + Send + Sync + 'static>(error: anyhow::Error) -> Result<Self> {
        Ok(Self::Declined(Box::new(error.downcast::<R>()?)))
    }
}

impl From<Output> for Answer {
    fn from(output: Output) -> Self {
        Self::Served(Outcome::Done(output.into()))
    }
}

/// A job that has succeeded, with the whole list of shortcuts.
pub struct Succeeded<'a, 'o> {
    pub request: Request<'a>,
    pub output: &'o Output,
    pub chain: Chain<'a>,
}

/// A shortcut lives as long as one command. It implements the methods of the stage that it serves.
pub trait Shortcut: Sync {
    fn info(&self) -> &'static Info;

    /// Whether the settings allow it. What it made earlier is barred too while they do not.
    fn is_on(&self) -> bool {
        true
    }

    /// Serves the whole command, before any job starts.
    fn serve_command(&self, _session: &Session, _chain: Chain) -> Option<CommandOutput> {
        None
    }

    /// Serves a compile or a device link, and leaves the job's files in place. It may call the stages after it,
    /// as often as it likes and with a changed request. If it does not serve, they get the request as it was.
    fn serve<'a>(&'a self, _request: Request<'a>, _next: Chain<'a>) -> BoxFuture<'a, Result<Answer>> {
        Box::pin(async { Ok(Answer::Passed) })
    }

    /// Learns from a job that has succeeded, whatever served it.
    fn keep<'a: 'o, 'o>(&'a self, _job: Succeeded<'a, 'o>) -> BoxFuture<'o, Result<()>> {
        Box::pin(async { Ok(()) })
    }

    /// Sees the files of any planned job that did just what the plan says, before they are delivered.
    fn job_ended(&self, _context: &JobContext) {}

    /// Learns from the whole command.
    fn finish(&self, _session: &Session) {}
}

/// The list of shortcuts, and a place in it.
#[derive(Clone, Copy)]
pub struct Chain<'a> {
    pub all: &'a [Box<dyn Shortcut>],
    next: usize,
}

/// Marks a shortcut that has made a difference with this clang.
pub fn distrust_key(session: &Session, name: &str) -> Key<Mark> {
    Key::new(&("distrusted", name, session.toolchain.clang_identity()))
}

fn is_allowed(shortcut: &dyn Shortcut, session: &Session) -> bool {
    let info = shortcut.info();
    let is_marked =
        || session.cache.as_ref().is_some_and(|cache| cache.get(&distrust_key(session, info.name)).is_some());
    shortcut.is_on() && (info.trust == Trust::Stored || !is_marked())
}

impl<'a> Chain<'a> {
    pub fn new(all: &'a [Box<dyn Shortcut>]) -> Self {
        Self { all, next: 0 }
    }

    /// Offers the request to each shortcut from here on, and runs the job itself if none serves it.
    pub async fn run(self, request: Request<'a>) -> Result<Outcome> {
        let context = request.context().clone();
        for (index, shortcut) in self.all.iter().enumerate().skip(self.next) {
            if !is_allowed(&**shortcut, context.session) {
                if shortcut.is_on() {
                    let name = shortcut.info().name;
                    context.note(format!("{name} is not tried, since it once made a difference"));
                }
                continue;
            }
            match shortcut.serve(request.clone(), Self { next: index + 1, ..self }).await? {
                Answer::Served(outcome) => return Ok(outcome),
                Answer::Passed => {}
                Answer::Declined(why) => shortcut.info().decline(&context, &*why),
            }
        }
        request.run_plainly(Purpose::OWN).await
    }

    /// Returns a shortcut of `made_by` that is off, distrusted or unknown here. What it made must not be served.
    pub fn first_barred<'m>(&self, made_by: &'m MadeBy, session: &Session) -> Option<&'m str> {
        let allows =
            |name: &str| self.all.iter().any(|one| one.info().name == name && is_allowed(&**one, session));
        made_by.iter().map(String::as_str).find(|name| !allows(name))
    }

    pub fn infos(&self, made_by: &MadeBy) -> impl Iterator<Item = &'static Info> {
        self.all.iter().map(|one| one.info()).filter(|info| made_by.contains(info.name))
    }

    /// Whether what these shortcuts made has clang's very bytes.
    pub fn is_exact(&self, made_by: &MadeBy) -> bool {
        self.infos(made_by).all(|info| info.trust != Trust::Reordering)
    }
}
