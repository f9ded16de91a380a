//! Runs the examples of README.md and docs/: the `$ command` lines of each `console` block.
//!
//! A page's blocks run in order in one scratch folder that holds `fixtures/`, each in a new shell.
//! Where output follows a command, it must be what the command prints, with these allowances: times and
//! sizes (figures with a unit), absolute paths and spacing may differ; rows may come in another order, as
//! jobs do; and `...` stands for the rest of a line, or alone for any number of lines.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::*;

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
const TIME_UNITS: [&str; 3] = ["ms", "s", "min"];
const SIZE_UNITS: [&str; 8] = ["B", "kB", "KB", "MB", "GB", "KiB", "MiB", "GiB"];

struct Example {
    command: String,
    shown: Vec<String>,
}

/// The examples of each block. A command that ends in a backslash goes on in the next line.
fn blocks(page: &str) -> Result<Vec<Vec<Example>>, String> {
    let (mut blocks, mut language) = (Vec::<Vec<Example>>::new(), None);
    for line in page.replace("\\\n", "").lines().map(str::trim).filter(|line| !line.is_empty()) {
        if let Some(name) = line.strip_prefix("```") {
            language = language.is_none().then_some(name.trim());
            blocks.extend((language == Some("console")).then(Vec::new));
            continue;
        }
        match (blocks.last_mut().filter(|_| language == Some("console")), line.strip_prefix("$ ")) {
            (Some(block), Some(command)) => {
                block.push(Example { command: command.into(), shown: Vec::new() })
            }
            (Some(block), None) => {
                block.last_mut().ok_or(format!("no command comes before {line:?}"))?.shown.push(line.into());
            }
            (None, Some(_)) => return Err(format!("{line:?} is not in a console block, so no test runs it")),
            (None, None) => {}
        }
    }
    Ok(blocks)
}

/// A line without what may differ from one run or machine to the next.
fn outline(line: &str) -> String {
    let mut words = line.split_whitespace().peekable();
    let mut outline = Vec::new();
    while let Some(word) = words.next() {
        match words.peek().and_then(|next| masked_measure(word, next)) {
            Some(mask) => {
                words.next();
                outline.push(mask);
            }
            None => outline.push(without_absolute_path(word).to_owned()),
        }
    }
    outline.join(" ")
}

/// What stands for two words that are a time or a size, such as `(3.5` and `s),`.
fn masked_measure(figure: &str, unit: &str) -> Option<String> {
    let (bare_figure, bare_unit) =
        (figure.trim_start_matches('('), unit.trim_end_matches([')', ',', ':', ';', '.']));
    bare_figure.replace(',', "").parse::<f64>().ok()?;
    let mask = if TIME_UNITS.contains(&bare_unit) {
        "<time>"
    } else if SIZE_UNITS.contains(&bare_unit) {
        "<size>"
    } else {
        return None;
    };
    Some(figure.replace(bare_figure, mask) + &unit[bare_unit.len()..])
}

/// Keeps the slash that the path starts with.
fn without_absolute_path(word: &str) -> &str {
    match word.find('/') {
        Some(at) if at == 0 || word[..at].ends_with(['"', '\'', '(', '=', ':']) => &word[..=at],
        _ => word,
    }
}

fn difference(shown: &[String], printed: &str) -> Option<String> {
    let mut printed: Vec<&str> = printed.lines().filter(|line| !line.trim().is_empty()).collect();
    let mut lines: Vec<&String> = shown.iter().filter(|line| *line != "...").collect();
    let is_complete = lines.len() == shown.len() && !shown.is_empty();
    // Shortened lines choose last, since they fit more.
    lines.sort_by_key(|line| line.contains("..."));
    for line in lines {
        let fits = |real: &&str| match line.split_once("...") {
            Some((start, _)) => outline(real).starts_with(&outline(start)),
            None => outline(real) == outline(line),
        };
        let Some(index) = printed.iter().position(fits) else {
            return Some(format!("does not print {line:?}"));
        };
        printed.remove(index);
    }
    printed.first().filter(|_| is_complete).map(|line| format!("also prints {line:?}"))
}

/// Stops at the first example that fails or, under `compares_output`, prints something else.
fn run(page: &str, compares_output: bool) -> Result<(), String> {
    let mut project = Project::new();
    let bin = project.link_to_hipdrv("hipdrv").with_file_name("");
    // A reader has set no variable.
    project.unset("HIP_CLANG_PATH").set("PATH", format!("{}:/usr/bin:/bin", bin.display()));
    project.command("cp", "-r").arg(Path::new(CHECKOUT).join("fixtures")).arg(".").ok();
    for block in blocks(page)? {
        let outputs = tempfile::tempdir().unwrap();
        let step = |(index, Example { command, .. }): (usize, &Example)| {
            format!("{{ {command}\n}} >\"$0/{index}\" 2>&1 || exit\n: >\"$0/{index}.passed\"\n")
        };
        let script: String = block.iter().enumerate().map(step).collect();
        let shell = project.command("bash", "-c").arg(script).arg(outputs.path()).outcome();
        for (index, Example { command, shown }) in block.iter().enumerate() {
            let output = outputs.path().join(index.to_string());
            let printed = fs::read(&output).unwrap_or_default();
            let printed = String::from_utf8_lossy(&printed);
            let failure = (!output.with_extension("passed").exists()).then(|| "fails".to_owned());
            if let Some(fault) = failure.or(difference(shown, &printed).filter(|_| compares_output)) {
                return Err(format!("`{command}` {fault}:\n{printed}{}", shell.stderr));
            }
        }
    }
    Ok(())
}

fn pages() -> Vec<PathBuf> {
    let docs = fs::read_dir(Path::new(CHECKOUT).join("docs")).unwrap().map(|entry| entry.unwrap().path());
    docs.filter(|path| path.extension().is_some_and(|end| end == "md"))
        .chain([Path::new(CHECKOUT).join("README.md")])
        .collect()
}

#[track_caller]
fn assert_each(pages: &[PathBuf], check: impl Fn(&str) -> Result<(), String>) {
    let failed = |page: &PathBuf| {
        Some(format!("{}: {}", page.display(), check(&fs::read_to_string(page).unwrap()).err()?))
    };
    let failures: Vec<String> = pages.iter().filter_map(failed).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn only_console_blocks_run_and_any_failure_is_seen() {
    let good = "```sh\nfalse\n```\n```console\n$ touch \\\n  a\n```\n  ```console\n  $ ls a && ls fixtures >b\n  a\n  ```\n";
    assert_eq!(run(good, true), Ok(()));
    for (block, fault) in [
        ("console\n$ ls absent && true\n$ true", "`ls absent && true` fails"),
        ("console\n$ true\n$ echo this\nthat", "does not print \"that\""),
        ("console\nhipdrv doctor", "no command comes before"),
        ("sh\n$ true", "no test runs it"),
    ] {
        assert_contains(&run(&format!("```{block}\n```\n"), true).unwrap_err(), &[fault]);
    }
}

#[test]
fn shown_output_may_differ_in_times_sizes_and_paths_only() {
    let printed = "GPU     TIME\n\ngfx90a  1,200.5 ms\nhost    3 s in '/tmp/a.o' (2 KiB)\nhits 0\n";
    for (shown, agrees) in [
        ("GPU TIME|host 41 ms in '/home/b.o' (1.5 MiB)|gfx90a 2 s|hits 0", true),
        ("GPU TIME|...", true),
        ("GPU ...|gfx90a 2 s|host 1 s ...|hits ...", true),
        ("hits 3|...", false),
        ("gfx90a 2 MiB|...", false),
        ("GPU TIME|gfx90a 2 s", false),
        ("gfx906 2 s|...", false),
        ("GPU SIZE|...", false),
        ("gfx90a 2 s|gfx90a 2 s|...", false),
    ] {
        let lines: Vec<String> = shown.split('|').map(String::from).collect();
        assert_eq!(difference(&lines, printed).is_none(), agrees, "{shown}");
    }
}

#[test]
fn every_prompt_is_in_a_block_that_is_run() {
    assert_each(&pages(), |page| blocks(page).map(drop));
}

#[test]
#[ignore = "needs clang 21"]
fn every_page_works_and_shows_real_output() {
    assert_each(&pages(), |page| run(page, true));
}

#[test]
#[ignore = "needs clang 15"]
fn the_readme_works_on_debian_12() {
    assert_each(&[Path::new(CHECKOUT).join("README.md")], |page| run(page, false));
}
