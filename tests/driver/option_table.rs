//! The option table is the one place that says what an option means.

use std::fs;
use std::path::Path;

/// The folders whose code sees the user's options.
const FOLDERS: [&str; 6] = ["args", "inputs", "job", "plan", "steps", "commands/compile"];
/// Response files are read before any option is parsed, and the host's linker has a grammar of its own.
const EXEMPT: [&str; 2] = ["args/response.rs", "inputs/search.rs"];

/// Whether a line compares something with a literal that starts as an option does. It cannot see a
/// literal that gets there by way of a variable.
fn compares_with_an_option(line: &str) -> bool {
    let before = ["starts_with(", "strip_prefix(", "contains(", "contains_str(", "split_once(", "==", "!="];
    line.match_indices("\"-").any(|(at, _)| {
        let Some((literal, rest)) = line[at + 1..].split_once('"') else { return false };
        let start = line[..at].trim_end_matches(['b', '&', ' ']);
        let is_compared = before.iter().any(|call| start.ends_with(call))
            || [" =>", " | ", "].contains(", "].iter().any(", "].iter().find("]
                .iter()
                .any(|end| rest.starts_with(end));
        is_compared && literal.contains(|letter: char| letter.is_ascii_alphabetic())
    })
}

fn find_comparisons(path: &Path, found: &mut Vec<String>) {
    if path.is_dir() {
        for entry in fs::read_dir(path).unwrap() {
            find_comparisons(&entry.unwrap().path(), found);
        }
    } else if !EXEMPT.iter().any(|exempt| path.ends_with(exempt)) {
        let text = fs::read_to_string(path).unwrap();
        let code = text.lines().take_while(|line| *line != "#[cfg(test)]");
        found.extend(
            code.filter(|line| compares_with_an_option(line))
                .map(|line| format!("{}: {line}", path.display())),
        );
    }
}

#[test]
fn no_other_file_matches_options_by_their_text() {
    assert!(compares_with_an_option(r#"arg.starts_with("-fsanitize")"#));
    assert!(compares_with_an_option(r#"["-g3", "-ggdb3"].contains(&arg)"#));
    assert!(!compares_with_an_option(r#"args.push("-c".into()); path == "-""#));
    let mut found = Vec::new();
    for folder in FOLDERS {
        find_comparisons(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(folder), &mut found);
    }
    assert!(found.is_empty(), "ask args/table.rs for an Id or a Trait instead:\n{}", found.join("\n"));
}
