//! Holds the bytes of every stored type. Records name no fields, so one that a release wrote would
//! be misread by a changed type: if a snapshot here differs, the cache needs a new format version.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::compile::Candidate;
use super::headers::Record;
use super::history::History;
use super::results::Made;
use super::whole::Whole;
use crate::sys::disk::entry;

fn stored<T: Serialize + DeserializeOwned>(value: Value) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("kind/record");
    entry::write(&path, &serde_json::from_value::<T>(value).unwrap()).unwrap();
    assert!(entry::read::<T>(&path).is_some());
    let bytes = std::fs::read(path).unwrap();
    bytes
        .chunks(32)
        .map(|row| row.iter().map(|byte| format!("{byte:02x}")).collect::<String>() + "\n")
        .collect()
}

fn digest(byte: u8) -> Value {
    json!(vec![byte; 32])
}

fn time(seconds: u64) -> Value {
    json!({"secs": seconds, "nanos": 500})
}

fn stamp() -> Value {
    json!({"is_folder": false, "size": 1, "inode": 2, "modified": [3, 4], "changed": [5, 6]})
}

fn snapshot() -> Value {
    json!({
        "files": [{"path": "a.h", "stamp": stamp(), "digest": digest(7)}],
        "folders": [{"path": "include", "stamp": stamp(), "names": "\u{1}b.h\0"}],
    })
}

fn made() -> Value {
    json!({"outputs": [digest(8), null], "messages": digest(9), "time": time(10)})
}

#[test]
fn results() {
    let candidate =
        json!({"snapshot": snapshot(), "made": made(), "depfile": digest(11), "reused_headers": true});
    insta::assert_snapshot!("compile", stored::<Vec<Candidate>>(json!([candidate])));
    insta::assert_snapshot!("link", stored::<Made>(made()));
    let whole = json!({"snapshot": snapshot(), "outputs": [[1, digest(12), 0o644]], "saved": time(13)});
    insta::assert_snapshot!("line", stored::<Whole>(whole));
}

#[test]
fn history() {
    let key = json!({"clang": digest(1), "variables": digest(2), "options": digest(3), "source": digest(4)});
    let history = json!({"key": key, "time": time(5), "front_end": [time(6), true]});
    insta::assert_snapshot!(stored::<History>(history));
}

#[test]
fn headers() {
    let record = |content| json!({"snapshot": snapshot(), "names": "MACRO", "content": content});
    let records = json!([record(json!({"Ok": digest(14)})), record(json!({"Err": "why"}))]);
    insta::assert_snapshot!(stored::<[Record; 2]>(records));
}
