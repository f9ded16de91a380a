//! Many files at once: build folders, rankings, sizes, and tables on a terminal.

use std::io::Read;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use super::*;

/// Objects among their sources, with the archive and the library that they went into.
fn build_folder() -> Scratch {
    let scratch = Scratch::new();
    fs::create_dir_all(scratch.path("build/objects")).unwrap();
    let gpus = "--offload-arch=gfx906 --offload-arch=gfx1030 --offload-arch=gfx1031";
    scratch.compile(&(holding("mild", 30) + FILL), "build/objects/a.o", gpus);
    scratch.compile(&holding("worst", 60), "build/objects/b.o", "--offload-arch=gfx906");
    scratch.write("host.c", "int host;");
    scratch.llvm("clang", "-c host.c -o build/objects/host.o");
    scratch.llvm("llvm-ar", "rc build/all.a build/objects/a.o build/objects/b.o");
    scratch.llvm("ld.lld", "-shared build/objects/a.o build/objects/b.o -o build/lib.so");
    std::os::unix::fs::symlink("..", scratch.path("build/loop")).unwrap();
    scratch
}

#[test]
#[ignore = "needs clang 15, 21, 23"]
fn a_folder_lists_each_kernel_once_under_its_object() {
    let scratch = build_folder();
    let files = |words| pick(&scratch.json(words)["files"], &["file"]);
    assert_eq!(files("inspect build"), json!([["build/objects/a.o"], ["build/objects/b.o"]]));
    assert_eq!(files("inspect build/lib.so build/all.a"), json!([["build/lib.so"], ["build/all.a"]]));
    assert_contains(&scratch.hipdrv("inspect build"), &["other files: 8\n", "build/objects/b.o  worst("]);
    assert_contains(&scratch.hipdrv("inspect build/lib.so build/all.a"), &["build/all.a(b.o)  worst("]);
    let one = scratch.json("inspect build/objects/b.o");
    assert_eq!(one.as_object().unwrap().keys().collect::<Vec<_>>(), ["code_objects", "file"]);
    assert_eq!(scratch.json("inspect build")["files"][1], one);

    let ranking = |words| pick(&scratch.json(words)["ranking"], &["file", "name"]);
    let worst =
        json!([["build/objects/b.o", "worst(int volatile*)"], ["build/objects/a.o", "mild(int volatile*)"]]);
    assert_eq!(ranking("inspect build --top 2"), worst);
    assert_eq!(ranking("inspect build --spills --arch gfx906"), worst);
    for (figure, field) in
        [("vgpr", "vgprs"), ("SCRATCH", "scratch"), ("bytes", "bytes"), ("occupancy", "occupancy")]
    {
        let rows = scratch.json(&format!("inspect build --sort {figure}"));
        let mut values: Vec<_> =
            items(&rows["ranking"]).iter().map(|row| row[field].as_u64().unwrap()).collect();
        if field != "occupancy" {
            values.reverse();
        }
        assert!(values.len() == 10 && values.is_sorted() && values[0] < values[9], "{figure}: {values:?}");
    }

    let refusal = text(&scratch.run(hipdrv(), "inspect build --runs-on gfx1030", 3).stdout);
    assert_contains(&refusal, &["a.o runs on", "b.o does not run on", "lib.so does not run on"]);
    assert_eq!(scratch.hipdrv("inspect build/objects --extract out").lines().count(), 4);

    // A library that is older than its object holds other code, and a damaged file hides no other.
    scratch.compile(&holding("worst", 4), "build/objects/b.o", "--offload-arch=gfx906");
    scratch.write("build/cut.o", &scratch.read("build/objects/a.o")[..999]);
    let output = scratch.run(hipdrv(), "inspect build --top 1", 1);
    assert_contains(&text(&output.stdout), &["build/all.a(b.o)  worst("]);
    assert_contains(&text(&output.stderr), &["error: build/cut.o: ", "help: "]);
}

#[test]
#[ignore = "needs clang 15, 21, 23"]
fn sizes_name_the_largest_kernels_and_the_gpus_with_the_same_code() {
    let scratch = build_folder();
    let sizes = scratch.json("inspect build/lib.so --sizes");
    assert_eq!(sizes, scratch.json("inspect build --sizes"));
    assert_eq!(pick(&sizes["same_code"], &["gpus", "bundles"]), json!([[["gfx1030", "gfx1031"], 1]]));
    assert_eq!(pick(&sizes["gpus"], &["name", "count"])[0], json!(["gfx906", 2]));
    assert_eq!(pick(&sizes["templates"], &["name", "count"]), json!([["fill", 3]]));

    let path = scratch.hipdrv("inspect build/objects/b.o --extract out");
    let symbols = scratch.llvm("llvm-nm", &format!("--print-size --radix=d {path}"));
    let function = symbols.lines().find(|line| line.ends_with(" T _Z5worstPVi")).unwrap();
    let size: u64 = function.split(' ').nth(1).unwrap().parse().unwrap();
    let worst = items(&sizes["kernels"]).iter().find(|kernel| kernel["name"] == "worst(int volatile*)");
    assert_eq!(worst.unwrap()["bytes"], size);
    assert_contains(
        &scratch.hipdrv("inspect build --sizes"),
        &["SAME CODE", "gfx1030, gfx1031\n", "TEMPLATE"],
    );
}

fn on_terminal(scratch: &Scratch, words: &str, columns: u16) -> String {
    let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    unlockpt(&master).unwrap();
    tcsetwinsize(&master, Winsize { ws_row: 24, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let slave = rustix::fs::open(ptsname(&master, []).unwrap(), flags, Mode::empty()).unwrap();
    let mut child = hipdrv().current_dir(&scratch.0).args(words.split(' ')).stdout(slave).spawn().unwrap();
    let mut shown = Vec::new();
    // A terminal ends with an error, once its other side is closed.
    let _ = fs::File::from(master).read_to_end(&mut shown);
    assert!(child.wait().unwrap().success());
    text(&shown).replace("\r\n", "\n")
}

#[test]
#[ignore = "needs clang 15, 21, 23"]
fn long_names_are_cut_to_a_terminal_and_whole_in_a_pipe() {
    let scratch = Scratch::new();
    let source = "namespace a_long_library_name { template <class...> struct wrapped_in_layers {};
        template <class T> __global__ void launch(T) {} }
        using namespace a_long_library_name;
        #define W(...) wrapped_in_layers<wrapped_in_layers<int>, __VA_ARGS__, wrapped_in_layers<float>>
        #define KERNEL(name) struct name; template __global__ void a_long_library_name::launch(W(W(name)));
        KERNEL(advect) KERNEL(diffuse)";
    fs::create_dir(scratch.path("a-folder-with-a-long-name")).unwrap();
    scratch.compile(source, "a-folder-with-a-long-name/solver.o", "--offload-arch=gfx906");
    for words in ["inspect .", "inspect . --sort sgpr"] {
        let piped = scratch.hipdrv(words);
        assert!(piped.lines().any(|line| line.len() > 400) && !piped.contains('…'), "{piped}");
        assert_eq!(on_terminal(&scratch, &format!("{words} --wide"), 80), piped);
        for columns in [90, 120, 200] {
            let shown = on_terminal(&scratch, words, columns);
            assert!(shown.lines().all(|line| line.chars().count() <= columns.into()), "{shown}");
            assert_contains(&shown, &["advect", "diffuse", "launch", "solver.o", "--wide"]);
            assert!(shown.contains("SGPR") || !words.contains("sgpr"), "{shown}");
        }
    }
}
