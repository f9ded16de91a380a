//! Compares hipdrv's messages with clang's, with none of hipdrv's own code.
//!
//! Each message must be there whole and in its place, with its include stack, source lines and notes.
//! Hipdrv may differ only in what follows from compiling each side by itself, and side by side:
//!
//! - It prints once what several sides repeat, and names those sides. The counts of warnings come last.
//! - What clang's driver says of the options comes with each side's messages, and not before them all.
//! - It has its own name, its own temporary files, and its own words for which job failed.

use super::clang_major;

/// `context` is shown if they differ.
#[track_caller]
pub fn assert_same_messages(from_hipdrv: &str, from_clang: &str, context: &str) {
    let mut merged = Vec::new();
    for message in messages(from_clang) {
        if is_count(&message) || !merged.contains(&message) {
            merged.push(message);
        }
    }
    merged.sort_by_key(|message| is_count(message));
    assert!(
        with_the_drivers_apart(messages(from_hipdrv)) == with_the_drivers_apart(merged),
        "{context}\n-- hipdrv printed:\n{from_hipdrv}-- clang printed:\n{from_clang}"
    );
}

fn with_the_drivers_apart(messages: Vec<String>) -> [Vec<String>; 2] {
    let (mut of_driver, others): (Vec<_>, _) =
        messages.into_iter().partition(|one| one.starts_with("driver: "));
    of_driver.sort();
    [of_driver, others]
}

/// The messages that are compared, each with all of its lines.
fn messages(stderr: &str) -> Vec<String> {
    let mut messages: Vec<String> = Vec::new();
    let mut include_stack = String::new();
    for line in stderr.split_inclusive('\n').filter(|line| !line.starts_with("hipdrv: note: the ")) {
        if line.starts_with("In file included from ") {
            include_stack.push_str(line);
            continue;
        }
        if starts_a_message(line) || messages.is_empty() {
            messages.push(String::new());
        }
        let message = messages.last_mut().unwrap();
        message.push_str(&std::mem::take(&mut include_stack));
        message.push_str(&without_varying_names(line));
    }
    messages.retain(|message| !names_a_failed_job(message) && !is_a_fault_of_clang(message));
    messages
}

fn starts_a_message(line: &str) -> bool {
    let has_level = ["warning: ", "error: ", "remark: "].iter().any(|level| line.contains(level));
    is_count(line) || has_level && !line.starts_with(' ')
}

/// Such as "2 warnings generated when compiling for host."
fn is_count(line: &str) -> bool {
    line.starts_with(|first: char| first.is_ascii_digit()) && line.contains(" generated")
}

fn without_varying_names(line: &str) -> String {
    if let Some((program, rest)) = line.split_once(": ") {
        match program.rsplit('/').next().unwrap() {
            "hipdrv" | "clang" | "clang++" | "clang-linker-wrapper" => return format!("driver: {rest}"),
            "lld" | "ld.lld" => return format!("lld: {rest}"),
            _ => {}
        }
    }
    if let Some((_temporary_file, function)) = line.split_once(":(")
        && line.starts_with(">>> ")
    {
        return format!(">>> ({function}");
    }
    line.to_owned()
}

fn names_a_failed_job(message: &str) -> bool {
    message.starts_with("driver: error: ") && message.lines().next().unwrap().contains(" failed")
}

fn is_a_fault_of_clang(message: &str) -> bool {
    match clang_major() {
        // It makes the stack executable, and calls unused an option that it uses.
        15 => message.contains("GNU-stack") || message.contains("'-Xoffload-linker"),
        // It also judges options against a GPU of no kind.
        24 => message.contains("processor 'amdgpu'"),
        _ => false,
    }
}
