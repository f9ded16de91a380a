//! A seeded mutation fuzzer for every parser. `docs/reliability.md` says how to run it for long.

mod allocations;
mod binary;
mod mutate;
mod text;

use std::collections::HashSet;
use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::Result;

use crate::sys::env::Env;

const DEFAULT_ROUNDS: u64 = 3000;
const MAX_ALLOCATION: usize = 32 << 20;
const MAX_CORPUS: usize = 2000;

/// Feeds `parse` mutants of `samples`, with `tokens` spliced in. It must not panic or allocate much.
///
/// What `parse` returns sums up how far it got. A mutant that gives a new summary or a new error is
/// mutated further, so later rounds reach deeper.
pub fn fuzz(mut samples: Vec<Vec<u8>>, tokens: &[&[u8]], mut parse: impl FnMut(&[u8]) -> Result<String>) {
    let env = Env::of_process();
    let number = |name, default| env.text(name).map_or(default, |text| text.parse().unwrap());
    let rounds = number("FUZZ_ROUNDS", DEFAULT_ROUNDS);
    let mut rng = fastrand::Rng::with_seed(number("FUZZ_SEED", 1));
    for sample in &samples {
        parse(sample).expect("a sample must be sound");
    }
    for file in env.path("FUZZ_SAMPLES").into_iter().flat_map(|folder| fs::read_dir(folder).unwrap()) {
        let sample = fs::read(file.unwrap().path()).unwrap();
        samples.extend(samples.iter().any(|own| own.get(..4) == sample.get(..4)).then_some(sample));
    }
    let (sound, mut outcomes) = (samples.len(), HashSet::new());
    for round in 0..rounds {
        let parents = &samples[..if rng.bool() { sound } else { samples.len() }];
        let input = mutate::mutant(&mut rng, parents, tokens);
        allocations::take_largest();
        let outcome = catch_unwind(AssertUnwindSafe(|| parse(&input)));
        let largest = allocations::take_largest();
        let (Ok(outcome), true) = (outcome, largest <= MAX_ALLOCATION) else {
            panic!(
                "round {round} allocated {largest} bytes at once, or panicked, on b\"{}\"",
                input.escape_ascii()
            );
        };
        let summary = outcome.unwrap_or_else(|error| kind_of(&error));
        if outcomes.insert(summary) && samples.len() < MAX_CORPUS {
            samples.push(input);
        }
    }
    assert!(outcomes.len() > 1, "every mutant gave {outcomes:?}");
    println!("{rounds} inputs, {} kinds of outcome", outcomes.len());
}

/// Writes a new file each time, since ext4 sends a rewritten one to the disk at once.
pub fn write_input(path: &std::path::Path, content: &[u8]) {
    let _ = fs::remove_file(path);
    fs::write(path, content).unwrap();
}

/// An error's words, less those that it quotes from the input.
fn kind_of(error: &anyhow::Error) -> String {
    let message = error.root_cause().to_string();
    let unquoted = message.split('\'').step_by(2).flat_map(str::split_whitespace);
    unquoted.filter(|word| word.bytes().all(|byte| byte.is_ascii_alphabetic())).take(8).collect()
}
