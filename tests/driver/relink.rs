//! `-fgpu-rdc` links that clang's own line for lld lets down.

use crate::support::{Project, Run, assert_contains, clang_major, rocm_flags};

const RDC: &str = "-O2 -fgpu-rdc -fPIC --offload-arch=gfx906";
const OWNER: &str = "#include \"prelude.h\"\n__device__ int gain = 3;\n__global__ void scale(float*) {}";
const USER: &str = "#include \"prelude.h\"\nextern __device__ int gain;\n__global__ void scale(float*);
__global__ void own(int* p) { *p = 1; }\nvoid* address(bool first) { return first ? (void*)&gain : (void*)scale; }";

#[test]
#[ignore = "needs clang 15, 21, 23"]
fn what_only_host_code_names_may_lie_in_another_link() {
    let project = Project::new();
    project
        .write("owner.hip", OWNER)
        .write("user.hip", USER)
        .bare_hipdrv(&format!("{RDC} -c owner.hip user.hip"))
        .ok();
    project.hipdrv(&format!("{RDC} --hip-link -shared owner.o -o libowner.so")).ok();
    for link in ["-r user.o", "-shared user.o libowner.so"] {
        assert_eq!(project.hipdrv(&format!("{RDC} --hip-link {link} -o linked")).ok().stderr, "");
        project.hipdrv("inspect linked --extract code").ok();
        let code = project.files().into_iter().find(|name| name.starts_with("code/")).unwrap();
        let symbols = project.llvm("llvm-nm", &format!("-D {code}")).ok().stdout;
        assert!(
            symbols.contains("_Z3ownPi.kd") && !symbols.contains("gain") && !symbols.contains("scale"),
            "{symbols}"
        );
    }

    project
        .write("user.hip", USER.replace("*p = 1", "*p = gain"))
        .bare_hipdrv(&format!("{RDC} -c user.hip"))
        .ok();
    let said = project.hipdrv(&format!("{RDC} --hip-link -r user.o -o linked")).fails().stderr;
    assert_contains(&said, &["undefined", "gain"]);
}

#[test]
#[ignore = "needs clang 21, 23"]
fn buffered_printf_has_one_table_of_formats() {
    let project = Project::new();
    let source = "#include <hip/hip_runtime.h>\n__global__ void one() { printf(\"one\"); }\n\
        __global__ void two(int n) { printf(\"%d\", n); }";
    let partitions = if clang_major() >= 23 { "-flto-partitions=8" } else { "" };
    let line = format!("{RDC} {} {partitions} -mprintf-kind=buffered -shared k.hip -o k.so", rocm_flags());
    project.write("k.hip", source);
    let tables = [project.clang(&line), project.hipdrv(&line)].map(|mut command| {
        command.ok();
        memchr::memmem::find_iter(&project.read("k.so"), "amdhsa.printf").count()
    });
    assert!(tables[0] > 1 && tables[1] == 1, "{tables:?}");
}
