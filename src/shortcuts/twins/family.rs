//! Which GPUs may be twins.

use crate::exec::outputs;
use crate::job::{Job, Side};
use crate::run::Task;

/// LLVM gives the GPUs of each family the same features and timing. This only names candidates.
const FAMILIES: [&[&str]; 5] = [
    &["gfx900", "gfx902", "gfx909", "gfx90c"],
    &["gfx1011", "gfx1012"],
    &["gfx1030", "gfx1031", "gfx1032", "gfx1033", "gfx1034", "gfx1035", "gfx1036"],
    &["gfx1150", "gfx1152", "gfx1153"],
    &["gfx1200", "gfx1201"],
];

pub fn processor(job: &Job) -> &str {
    if let Side::Device(gpu) = &job.side { &gpu.processor } else { "" }
}

fn family(job: &Job) -> &'static [&'static str] {
    FAMILIES.into_iter().find(|family| family.contains(&processor(job))).unwrap_or_default()
}

/// Numbers a GPU as the device libraries do: gfx90c is 9012.
pub fn isa_version(processor: &str) -> u32 {
    let number = u32::from_str_radix(processor.trim_start_matches("gfx"), 16).unwrap_or(0);
    ((number >> 12) * 10 + (number >> 8 & 15)) * 1000 + (number >> 4 & 15) * 100 + (number & 15)
}

/// Lists the versions of the job's family, its own first. A job with no family has none.
pub fn isa_versions(job: &Job) -> Vec<u32> {
    let mut names = family(job).to_vec();
    names.sort_by_key(|name| *name != processor(job));
    names.into_iter().map(isa_version).collect()
}

/// Lists the jobs that do what `task` does, for another GPU of its family with its settings.
pub fn twins_of<'a>(tasks: &[Task<'a>], task: &Task) -> Vec<Task<'a>> {
    let (job, Side::Device(gpu)) = (task.job, &task.job.side) else { return Vec::new() };
    let is_twin = |other: &&Task| {
        matches!(&other.job.side, Side::Device(twin) if twin != gpu && twin.features() == gpu.features())
            && (other.job.kind(), &other.job.source) == (job.kind(), &job.source)
            && family(job).contains(&processor(other.job))
    };
    tasks.iter().filter(is_twin).filter(|_| outputs(task).count() == 1).copied().collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn isa_versions_are_the_device_libraries() {
        assert_eq!(
            ["gfx900", "gfx90c", "gfx1036", "gfx1201"].map(super::isa_version),
            [9000, 9012, 10306, 12001]
        );
    }
}
