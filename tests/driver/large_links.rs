//! Links whose fat binaries pass the 2 GiB that code can reach across.

use std::os::unix::fs::FileExt;

use object::{Object, ObjectSection};

use crate::support::{Project, Run, assert_contains};

/// Has `main.o`, and `huge.o`, whose `.hip_fatbin` is a hole of 2 GiB at the file's end.
fn project() -> Project {
    let project = Project::new();
    project.write("main.c", "volatile int zero; int main() { return zero; }");
    project.write("huge.s", ".section .hip_fatbin,\"a\"\n.byte 0\n.section .note.GNU-stack,\"\"\n");
    project.llvm("clang", "-c main.c huge.s").ok();
    let small = project.read("huge.o");
    let index = object::File::parse(&*small).unwrap().section_by_name(".hip_fatbin").unwrap().index().0;
    let table = u64::from_le_bytes(small[40..48].try_into().unwrap());
    let file = std::fs::File::options().write(true).open(project.path("huge.o")).unwrap();
    let place = [4096_u64, 1 << 31].map(u64::to_le_bytes).concat();
    file.write_all_at(&place, table + 64 * index as u64 + 24).unwrap();
    file.set_len(4096 + (1 << 31)).unwrap();
    project
}

#[test]
#[ignore = "needs clang 15"]
fn the_fat_binaries_move_out_of_the_way_or_the_error_names_the_cause() {
    let project = project();
    for linker in ["bfd", "lld"] {
        project.hipdrv(&format!("main.o huge.o -fuse-ld={linker} -Wl,--build-id=none")).ok();
        project.command(project.path("a.out"), "").ok();
    }
    project.write("own.ld", "SECTIONS { .own : { *(.own) } } INSERT AFTER .text;");
    let error = project.hipdrv("main.o huge.o -fuse-ld=bfd -T own.ld -Wl,--build-id=none").fails().stderr;
    assert_contains(&error, &["2 GiB", "--offload-compress"]);
}
