//! Guesses whether a source that was never built is large enough to split. A wrong guess costs only time.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;

use super::split::LEAST_MODULE_SIZE;
use crate::exec::{CompileInvocation, FrontEnd};
use crate::formats::text::directives::HeaderName;
use crate::shortcuts::{Chain, CompileRequest, Outcome, Request};
use crate::text::path_of;

const SHORT_SOURCE_SIZE: u64 = 16 << 10;

/// Whether the source is short, with the headers beside it, and includes no library. Any other may hold many kernels.
pub fn is_short_and_self_contained(clang: &CompileInvocation) -> bool {
    let (files, mut pending) = (&clang.context.session.files, vec![clang.policy.source.clone()]);
    let (mut seen, mut size) = (HashSet::new(), 0);
    while let Some(path) = pending.pop() {
        let Some(stamp) = files.stamp(&path) else { return false };
        if !seen.insert(stamp) {
            continue;
        }
        size += stamp.size;
        let Some(text) = (size <= SHORT_SOURCE_SIZE).then(|| files.scan(&path, stamp)).flatten() else {
            return false;
        };
        let others = text.lookups.names.iter().filter(|header| !is_of_language(header));
        pending.extend(others.map(|header| path.with_file_name("").join(path_of(&header.name))));
    }
    true
}

/// Whether a header looks like one of HIP's own, of the standard library or of the system.
fn is_of_language(header: &HeaderName) -> bool {
    let name = &header.name;
    let is_plain = !name.contains(&b'/') && (!name.contains(&b'.') || name.ends_with(b".h"));
    name.starts_with(b"hip/") || !header.is_quoted && is_plain
}

/// Runs the compile plainly, but returns `None` after its front end if that made a large module after all.
pub async fn run_unless_large<'a>(request: &CompileRequest<'a>, next: Chain<'a>) -> Result<Option<Outcome>> {
    let is_large = |front_end: &FrontEnd| {
        front_end.ir_file.metadata().is_ok_and(|found| found.len() >= LEAST_MODULE_SIZE as u64)
    };
    let mut watched = request.clone();
    watched.inspectors.push(Arc::new(is_large));
    Ok(match next.run(Request::Compile(watched)).await? {
        Outcome::Stopped(front_end) if !request.inspectors.iter().any(|stops| stops(&front_end)) => None,
        outcome => Some(outcome),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_or_a_project_may_hold_kernels() {
        let is_own = |text: &str| is_of_language(&HeaderName::at_start_of(text.as_bytes()).unwrap());
        assert!(
            ["<hip/hip_runtime.h>", "\"hip/hip_fp16.h\"", "<vector>", "<stdio.h>"].into_iter().all(is_own)
        );
        assert!(!["<thrust/sort.h>", "<Eigen/Dense>", "<all.hpp>", "\"common\""].into_iter().any(is_own));
    }
}
