//! The longest chain of jobs that wait for one another. No number of cores makes a build faster than that.
//!
//! A record names the jobs of its own process that it waited for. The rest is inferred:
//! - a planned job follows the earlier jobs of its source and side;
//! - where a process names no waits, as in the first release, its steps and links follow all its earlier jobs;
//! - a process that only links follows the compiles that had ended, for the build system's graph is not traced.

use std::collections::{HashMap, HashSet};
use std::iter;

use super::summary::duration;
use crate::plan::Kind;
use crate::trace::Record;

/// A set of jobs that a later one may have had to wait for.
#[derive(PartialEq, Eq, Hash)]
enum Earlier<'a> {
    Side { process: usize, source: &'a str, side: &'a str },
    Process(usize),
    Compiles,
}

/// The length of a chain, and the index of its last record.
type Chain = (u64, usize);

/// The indices of the records on the path, in order.
pub fn find(records: &[Record]) -> Vec<usize> {
    let processes = |has: fn(&Record) -> bool| -> HashSet<usize> {
        records.iter().filter(|record| has(record)).map(|record| record.process).collect()
    };
    let naming_waits = processes(|record| !record.after.is_empty());
    let compiling = processes(|record| record.kind == Kind::Compile);
    let mut by_end: Vec<usize> = (0..records.len()).collect();
    by_end.sort_by_key(|&index| (records[index].end, records[index].start, records[index].number));

    let mut numbered: HashMap<(usize, usize), Chain> = HashMap::new();
    // For each set, the longest chain that had ended by each time.
    let mut ended: HashMap<Earlier, Vec<(u64, Chain)>> = HashMap::new();
    let (mut previous, mut longest) = (vec![None; records.len()], None);
    for index in by_end {
        let record @ Record { process, source, side, .. } = &records[index];
        let (process, compiles) = (*process, compiling.contains(process));
        let sets = || [Earlier::Side { process, source, side }, Earlier::Process(process), Earlier::Compiles];
        let gathers = !matches!(record.kind, Kind::Compile | Kind::DeviceLink);
        let follows = [record.purpose.is_none(), gathers && !naming_waits.contains(&process), !compiles];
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
        for (set, _) in iter::zip(sets(), [true, true, compiles]).filter(|(_, belongs)| *belongs) {
            let chains = ended.entry(set).or_default();
            chains.push((record.end, chains.last().map_or(chain, |(_, last)| chain.max(*last))));
        }
    }
    let mut path: Vec<usize> =
        iter::successors(longest.map(|(_, index)| index), |&index| previous[index]).collect();
    path.reverse();
    path
}
