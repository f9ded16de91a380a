//! A trace in the Trace Event format, which Perfetto and Chrome open.

use std::io::{self, Write};

use serde_json::{Value, json};

use crate::events::trace::TraceRecord;

/// The indices of the records in each job slot. `records` are in order of their start, and each goes in
/// the first free slot.
pub fn slots(records: &[TraceRecord]) -> Vec<Vec<usize>> {
    let mut slots: Vec<Vec<usize>> = Vec::new();
    for (index, record) in records.iter().enumerate() {
        let is_free =
            |slot: &&mut Vec<usize>| slot.last().is_none_or(|&last| records[last].end <= record.start);
        match slots.iter_mut().find(is_free) {
            Some(slot) => slot.push(index),
            None => slots.push(vec![index]),
        }
    }
    slots
}

/// Each slot is a thread of its own, since a viewer takes events that overlap in one for nested calls.
pub fn write(out: &mut impl Write, records: &[TraceRecord]) -> io::Result<()> {
    let origin = records.first().map_or(0, |record| record.start);
    // The events are written one by one, since a large build's would fill the memory.
    write!(out, r#"{{"traceEvents":[{}"#, name("process_name", 0, "build"))?;
    for (lane, slot) in (1..).zip(slots(records)) {
        write!(out, ",{}", name("thread_name", lane, "jobs"))?;
        for record in slot.into_iter().map(|index| &records[index]) {
            let file = record.source.rsplit('/').next().unwrap_or_default();
            let purpose = record.purpose.as_ref().map(|purpose| format!(" {purpose}")).unwrap_or_default();
            let event = json!({
                "ph": "X", "pid": 1, "tid": lane, "name": format!("{file} {}{purpose}", record.side), "cat": record.kind,
                "ts": record.start - origin, "dur": record.end - record.start, "args": record,
            });
            write!(out, ",{event}")?;
        }
    }
    write!(out, "]}}")
}

fn name(what: &str, lane: usize, name: &str) -> Value {
    json!({ "ph": "M", "pid": 1, "tid": lane, "name": what, "args": { "name": name } })
}
