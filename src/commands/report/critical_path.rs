//! The longest chain of jobs that wait for one another. No number of cores makes a build faster than that.
//!
//! A record names the jobs of its own process that it waited for. The rest is inferred:
//! - a planned job follows the earlier jobs of its source and side;
//! - a process that only links follows the compiles that had ended, for the build system's graph is not traced.

use std::collections::{HashMap, HashSet};
use std::iter;

use super::summary::duration;
use crate::events::trace::TraceRecord;
use crate::job::JobKind;

/// A set of jobs that a later one may have had to wait for.
#[derive(PartialEq, Eq, Hash)]
enum Earlier<'a> {
    Side { process: usize, source: &'a str, side: &'a str },
    Compiles,
}

/// The length of a chain, and the index of its last record.
type Chain = (u64, usize);

/// Returns the indices of the records on the path, in order.
pub fn find(records: &[TraceRecord]) -> Vec<usize> {
    let compiles = records.iter().filter(|record| record.kind == JobKind::Compile);
    let compiling: HashSet<usize> = compiles.map(|record| record.process).collect();
    let mut by_end: Vec<usize> = (0..records.len()).collect();
    by_end.sort_by_key(|&index| (records[index].end, records[index].start, records[index].number));

    let mut numbered: HashMap<(usize, usize), Chain> = HashMap::new();
    // For each set, the longest chain that had ended by each time.
    let mut ended: HashMap<Earlier, Vec<(u64, Chain)>> = HashMap::new();
    let (mut previous, mut longest) = (vec![None; records.len()], None);
    for index in by_end {
        let record @ TraceRecord { process, source, side, .. } = &records[index];
        let (process, compiles) = (*process, compiling.contains(process));
        let sets = || [Earlier::Side { process, source, side }, Earlier::Compiles];
        let follows = [record.purpose.is_none(), !compiles];
        let inferred = iter::zip(sets(), follows).filter(|(_, follows)| *follows).filter_map(|(set, _)| {
            let chains = ended.get(&set)?;
            chains[..chains.partition_point(|(end, _)| *end <= record.start)].last().map(|(_, chain)| *chain)
        });
        let named = record.after.iter().filter_map(|&number| numbered.get(&(process, number)).copied());
        let before = named.chain(inferred).max();

        previous[index] = before.map(|(_, index)| index);
        let chain = (before.map_or(0, |(length, _)| length).saturating_add(duration(record)), index);
        longest = longest.max(Some(chain));
        numbered.insert((process, record.number), chain);
        for (set, _) in iter::zip(sets(), [true, compiles]).filter(|(_, belongs)| *belongs) {
            let chains = ended.entry(set).or_default();
            chains.push((record.end, chains.last().map_or(chain, |(_, last)| chain.max(*last))));
        }
    }
    let mut path: Vec<usize> =
        iter::successors(longest.map(|(_, index)| index), |&index| previous[index]).collect();
    path.reverse();
    path
}
