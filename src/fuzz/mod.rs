//! A seeded mutation fuzzer for every parser. `docs/contributing.md` says how to run it for long.

mod allocations;
mod binary;
mod mutants;
mod text;

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::fs;

use anyhow::Result;
use proptest::prelude::{any, prop_assert};
use proptest::test_runner::{Config, RngAlgorithm, RngSeed, TestError, TestRunner};

use crate::sys::env::Env;
use mutants::mutants;

const DEFAULT_ROUNDS: u32 = 3000;
const MAX_ALLOCATION: usize = 32 << 20;
const MAX_CORPUS: usize = 2000;

/// Feeds `parse` every truncation of `samples`, and mutants with `tokens` spliced in. It must not panic
/// or allocate much.
///
/// What `parse` returns sums up how far it got. A mutant that gives a new summary or a new error is
/// mutated further, so later rounds reach deeper. Proptest shrinks one that fails.
pub fn fuzz(mut samples: Vec<Vec<u8>>, tokens: &[&[u8]], mut parse: impl FnMut(&[u8]) -> Result<String>) {
    let env = Env::of_process();
    let number = |name, default: u32| env.text(name).map_or(default, |text| text.parse().unwrap());
    let config = Config {
        cases: number("FUZZ_ROUNDS", DEFAULT_ROUNDS),
        rng_seed: RngSeed::Fixed(number("FUZZ_SEED", 1).into()),
        rng_algorithm: RngAlgorithm::XorShift,
        max_shrink_iters: 2000,
        failure_persistence: None,
        ..Config::default()
    };
    for sample in &samples {
        parse(sample).expect("a sample must be sound");
        (0..sample.len()).for_each(|length| drop(parse(&sample[..length])));
    }
    for file in env.path("FUZZ_SAMPLES").into_iter().flat_map(|folder| fs::read_dir(folder).unwrap()) {
        let sample = fs::read(file.unwrap().path()).unwrap();
        samples.extend(samples.iter().any(|own| own.get(..4) == sample.get(..4)).then_some(sample));
    }
    let (rounds, sound) = (config.cases, samples.len());
    let state = RefCell::new((samples, HashSet::new(), parse));
    // While a failure is shrunk the corpus must stay as it is, since mutants point into it.
    let has_failed = Cell::new(false);
    let result = TestRunner::new(config).run(&(any::<bool>(), mutants(tokens)), |(is_deep, mutant)| {
        let (corpus, outcomes, parse) = &mut *state.borrow_mut();
        let input = mutant.of(if is_deep { corpus } else { &corpus[..sound] });
        let is_shrinking = has_failed.replace(true);
        allocations::take_largest();
        let summary = parse(&input).unwrap_or_else(|error| kind_of(&error));
        let largest = allocations::take_largest();
        prop_assert!(largest <= MAX_ALLOCATION, "it allocated {largest} bytes at once");
        has_failed.set(is_shrinking);
        if !is_shrinking && outcomes.insert(summary) && corpus.len() < MAX_CORPUS {
            corpus.push(input);
        }
        Ok(())
    });
    let (corpus, outcomes, _) = state.into_inner();
    if let Err(TestError::Fail(reason, (is_deep, mutant))) = &result {
        let input = mutant.of(if *is_deep { &corpus } else { &corpus[..sound] });
        panic!("{reason}, on b\"{}\"", input.escape_ascii());
    }
    result.unwrap();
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

#[test]
#[should_panic(expected = ", on b\"!\"")]
fn a_large_allocation_fails_and_its_input_is_shown() {
    fuzz(vec![Vec::new()], &[b"!"], |text| {
        let size = if text.starts_with(b"!") { 2 * MAX_ALLOCATION } else { 0 };
        Ok(std::hint::black_box(Vec::<u8>::with_capacity(size)).capacity().to_string())
    });
}
