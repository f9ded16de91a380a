//! The key of a device link is its command, with the contents of its inputs.

use serde::{Deserialize, Serialize};

use crate::cache::{Cache, Key, Record, Tier};
use crate::exec::{ActionResult, JobContext, stable_words};
use crate::job::Command;
use crate::shortcuts::{Chain, MadeBy, Output};
use crate::sys::disk::entry::Digest;

#[derive(Serialize, Deserialize)]
struct LinkRecord {
    result: ActionResult,
    made_by: MadeBy,
}

impl Record for LinkRecord {
    const NAME: &'static str = "linked";
    const VERSION: u32 = 2;
    const IS_SHARED: bool = true;

    fn contents(&self) -> Vec<Digest> {
        self.result.contents()
    }
}

fn key(context: &JobContext, command: &Command) -> Option<Key<LinkRecord>> {
    Some(Key::new(&(context.session.toolchain.lld_identity(), stable_words(&context.task, &command.args)?)))
}

pub fn look_up(cache: &Cache, context: &JobContext, command: &Command, chain: Chain) -> Option<Output> {
    let key = key(context, command)?;
    let (record, tier) = cache.candidates(&key).find(|(record, _)| {
        chain.first_barred(&record.made_by, context.session).is_none()
            && record.result.restore(cache, &context.task).is_some()
    })?;
    if tier == Tier::Shared {
        cache.put_locally(&key, &record);
    }
    Some(super::hit(tier, &record.result, record.made_by))
}

pub fn keep(cache: &Cache, context: &JobContext, command: &Command, output: &Output) -> Option<()> {
    let key = key(context, command).filter(|_| output.bypass.is_none())?;
    let result = ActionResult::store(cache, &context.task, output.time)?;
    cache.put(key, LinkRecord { result, made_by: output.made_by.clone() });
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_keeps_its_bytes() {
        crate::cache::assert_pinned(&LinkRecord {
            result: ActionResult::sample(),
            made_by: ["a".to_owned()].into(),
        });
    }
}
