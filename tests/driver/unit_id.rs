//! What the unit id covers, and what it must not.

use std::collections::BTreeSet;

use crate::support::{KERNEL, Project, Run};

/// The id of a line that runs in `folder`, where `@` stands for the folder's own path.
fn id(project: &Project, folder: &str, words: &str) -> String {
    let folder = project.path(folder).components().collect::<std::path::PathBuf>();
    let words = words.replace('@', folder.to_str().unwrap());
    let script = project.hipdrv(&format!("-### -c {words}")).current_dir(folder).ok().stderr;
    // The embed step writes it, unless the compiles need it themselves.
    let option = if script.contains("--unit=") { "--unit=" } else { "-cuid=" };
    let ids: BTreeSet<&str> = script.split('"').filter_map(|word| word.strip_prefix(option)).collect();
    assert_eq!(ids.len(), 1, "{script}");
    ids.first().unwrap().to_string()
}

#[test]
fn it_covers_every_option_that_changes_code_and_no_other() {
    let (project, _rocm) = Project::with_fake_rocm(21);
    let of = |words: &str| id(&project, "", &format!("k.hip --offload-arch=gfx906 {words}"));
    let changes = [
        "",
        "-DN=1",
        "-Xarch_device -DN=1",
        "-Xarch_device -DN=2",
        "-Xarch_host -DN=1",
        "-Xarch_gfx906 -DN=1",
        "-mcumode",
        "-mxnack",
        "-fgpu-rdc",
        "-fstack-protector",
        "-Xoffload-linker -s",
    ];
    assert_eq!(changes.map(of).iter().collect::<BTreeSet<_>>().len(), changes.len());
    for same in ["--offload-arch=gfx1030", "-Wall", "-MD", "--offload-compress", "-parallel-jobs=2"] {
        assert_eq!(of(same), of(""), "{same}");
    }
}

#[test]
fn a_reproducible_build_has_one_id_in_two_folders_and_two_for_two_sources() {
    for (epoch, map) in [("1700000000", ""), ("", "-ffile-prefix-map=@=.")] {
        let (mut project, _rocm) = Project::with_fake_rocm(21);
        if !epoch.is_empty() {
            project.set("SOURCE_DATE_EPOCH", epoch);
        }
        project.write("x/k.hip", KERNEL).write("deeper/copy/k.hip", KERNEL).write("y/k.hip", "int other;");
        for line in ["k.hip", "-I@ -isystem @/include -DDATA=@/data @/k.hip -o @/k.o"] {
            let [x, copy, y] =
                ["x", "deeper/copy", "y"].map(|folder| id(&project, folder, &format!("{map} {line}")));
            assert_eq!(x, copy, "{map} {line}");
            assert_ne!(x, y, "{map} {line}");
        }
    }
}

#[test]
fn an_edit_keeps_the_id_and_another_folder_does_not() {
    let (project, _rocm) = Project::with_fake_rocm(21);
    let root = format!("-ffile-prefix-map={}=.", project.folder().display());
    for map in ["", &root] {
        project.write("x/k.hip", KERNEL).write("y/k.hip", KERNEL);
        let of = |folder| id(&project, folder, &format!("k.hip {map}"));
        let before = of("x");
        assert_ne!(before, of("y"));
        project.write("x/k.hip", "int edited;");
        assert_eq!(before, of("x"));
    }
}

/// The HSA loader refuses two code objects in one executable if they define the same symbol.
#[test]
fn code_objects_that_a_program_loads_itself_each_have_their_own() {
    for major in [21, 23] {
        let (project, _rocm) = Project::with_fake_rocm(major);
        project.write("other.hip", KERNEL);
        for form in ["--genco", "--cuda-device-only", "--cuda-device-only --no-gpu-bundle-output"] {
            let lines = ["k.hip -o a.co", "k.hip -o b.co", "k.hip -o a.co -DN", "other.hip -o a.co"];
            let ids = lines.map(|line| id(&project, "", &format!("--offload-arch=gfx906 {form} {line}")));
            assert_eq!(BTreeSet::from(ids).len(), lines.len(), "{form}");
        }
    }
}
