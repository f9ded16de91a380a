//! Compiles on a cluster: a real `buildbox-casd`, on a socket that each test makes.

use crate::support::*;

const LINE: &str = "--offload-arch=gfx900,gfx906 -O2 -c k.hip";

#[test]
fn bad_settings_are_refused_and_no_token_is_repeated() {
    let (project, _rocm) = Project::with_fake_rocm(19);
    let socket = format!("unix:{}", project.beside("socket").display());
    for (variable, value, expected) in [
        ("HIPDRV_REMOTE", "SECRET", "is no address"),
        ("HIPDRV_REMOTE", "https://me:SECRET@", "--access-token=FILE"),
        ("HIPDRV_REMOTE_OPTIONS", "--access-token=SECRET", "names no file"),
        ("HIPDRV_REMOTE_OPTIONS", "--access-token SECRET", "--NAME=VALUE"),
        ("HIPDRV_REMOTE_OPTIONS", "--instance='SECRET", "close every quote"),
        ("HIPDRV_REMOTE_JOBS", "0", "1 or more"),
        ("HIPDRV_REMOTE_TIMEOUT", "1m", "1 or more"),
        ("PATH", "/nowhere", "install BuildBox"),
    ] {
        let mut command = project.bare_hipdrv(LINE);
        let said = command.env("HIPDRV_REMOTE", &socket).env(variable, value).fails().stderr;
        assert_contains(&said, &["hipdrv: error: ", expected]);
        assert!(!said.contains("SECRET"), "{said}");
    }
}

mod current_rocm {
    use std::fs;
    use std::os::unix::fs::symlink;
    use std::os::unix::net::UnixStream;
    use std::os::unix::process::{CommandExt, ExitStatusExt};
    use std::path::Path;
    use std::process::{Child, Command, Stdio};
    use std::time::Duration;

    use rustix::process::{Pid, Signal, kill_process, kill_process_group};
    use serde_json::Value;

    use super::*;

    const WARNING: &str = "hipdrv: warning: cannot use the cluster";
    /// Holds each job until the file `go` is there. A job outlives its server, but not the test's folder.
    const HOLD: &str = "touch started.$$; until [ -e go ]; do [ -e runner ] || exit 1; sleep 0.05; done";

    struct Server(Child);

    impl Server {
        fn start(project: &mut Project) -> Self {
            Self::with_hooks(project, ":", ":")
        }

        /// The hooks run around each job, in the folder beside the project. As the server shares our
        /// disk, they stand in for what differs on a real worker.
        fn with_hooks(project: &mut Project, before: &str, after: &str) -> Self {
            let (root, runner, socket) =
                (project.beside(""), project.beside("runner"), project.beside("socket"));
            let hook = |body: &str| {
                format!("case $* in *--action=*) (cd {} && {body}) || exit;; esac", root.display())
            };
            let run = "buildbox-run-hosttools \"$@\"; status=$?";
            write_script(&runner, &format!("{}\n{run}\n{}\nexit $status", hook(before), hook(after)));
            let address = format!("unix:{}", socket.display());
            let mut casd = project.command(
                "buildbox-casd",
                "--jobs=8 --runner-arg=--clearenv --runner-arg=--staging-mode=copy-or-link",
            );
            casd.args([format!("--bind={address}"), format!("--buildbox-run={}", runner.display())]);
            casd.arg(project.beside("cas")).current_dir(&root).env("TMPDIR", &root);
            let server =
                Self(casd.stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn().unwrap());
            wait_until(|| UnixStream::connect(&socket).is_ok());
            project.set("HIPDRV_REMOTE", address).set("XDG_RUNTIME_DIR", root);
            project.set("HIPDRV_REMOTE_OPTIONS", "--request-timeout=120");
            server
        }

        fn signal(&self, signal: Signal) {
            let _ = kill_process_group(Pid::from_child(&self.0), signal);
        }
    }

    impl Drop for Server {
        fn drop(&mut self) {
            self.signal(Signal::KILL);
            let _ = self.0.wait();
        }
    }

    #[track_caller]
    fn wait_until(holds: impl Fn() -> bool) {
        assert!((0..3000).any(|_| holds() || (std::thread::sleep(Duration::from_millis(20)), false).1));
    }

    fn started(project: &Project) -> usize {
        let names = fs::read_dir(project.beside("")).unwrap().map(|entry| entry.unwrap().file_name());
        names.filter(|name| name.to_string_lossy().starts_with("started.")).count()
    }

    /// Runs, hits and fallbacks since the last call.
    fn counts(project: &Project) -> [u64; 3] {
        let stats: Value =
            serde_json::from_str(&project.hipdrv("cache stats --json --zero").ok().stdout).unwrap();
        ["runs", "hits", "fallbacks"].map(|name| stats["remote"][name].as_u64().unwrap())
    }

    fn local(mut command: Command) -> Command {
        command.env_remove("HIPDRV_REMOTE").env("HIPDRV_CACHE", "off");
        command
    }

    /// Builds with the cluster and without, and compares the messages and `files`.
    #[track_caller]
    fn agrees(project: &Project, command: impl Fn() -> Command, files: &[&str]) -> String {
        let take = |name: &&str| (project.read(name), fs::remove_file(project.path(name)).unwrap()).0;
        let [remote, local] = [command(), local(command())].map(|mut command| {
            let outcome = command.outcome();
            assert!(outcome.code == Some(0) || files.is_empty(), "{}", outcome.stderr);
            (outcome.code, outcome.stderr, files.iter().map(take).collect::<Vec<_>>())
        });
        assert_eq!((remote.0, &remote.1), (local.0, &local.1));
        assert!(remote.2 == local.2, "{files:?} differ for {:?}", command());
        remote.1
    }

    #[track_caller]
    fn assert_object_is_right(project: &Project) {
        let made = project.read("k.o");
        local(project.bare_hipdrv(LINE)).ok();
        assert!(made == project.read("k.o"));
    }

    #[test]
    #[ignore = "needs clang 21"]
    fn real_headers_and_device_libraries_give_equal_bytes_and_are_kept_locally() {
        let mut project = Project::new();
        let _server = Server::start(&mut project);
        project
            .write("k.hip", "#include <hip/hip_runtime.h>\n__global__ void k(float* p) { *p = sinf(*p); }\n");
        let build = || project.hipdrv("--offload-arch=gfx906 -O2 -g -MD -c k.hip");
        agrees(&project, build, &["k.o", "k.d"]);
        assert_eq!(counts(&project), [2, 0, 0]);
        build().ok();
        assert_eq!(counts(&project), [0, 0, 0]);
    }

    #[test]
    #[ignore = "needs clang 21"]
    fn a_worker_needs_none_of_our_files_and_every_name_stays_ours() {
        let mut project = Project::new();
        let _server = Server::with_hooks(
            &mut project,
            "mv outside away; mv project gone",
            "mv away outside; mv gone project",
        );
        project.set("HIPDRV_REMOTE_JOBS", "1");
        let twin = "#pragma once\n#include \"part.h\"\n";
        let source = "#include \"a/twin.h\"\n#include \"b/twin.h\"\n#include <far.h>\n#include \"link.h\"\n\
                      #include \"../up.h\"\n#include <../near.h>\n#if __has_include(<only_tested.h>)\nint tested;\n#endif\n\
                      #warning from the source\nint all = a + b + far + up + near;\n__device__ auto file = __FILE__;\n";
        for (name, text) in [
            ("a/twin.h", twin),
            ("b/twin.h", twin),
            ("a/part.h", "int a = 1;"),
            ("b/part.h", "int b = 2;"),
            ("../up.h", "int up = sizeof __FILE__;"),
            ("c/near.h", "int near;"),
            ("c/empty/unused", ""),
            ("../outside/far.h", "#pragma once\nint far = sizeof __FILE__;"),
            ("../outside/only_tested.h", ""),
            ("k: \"é\".hip", &format!("{KERNEL}{source}")),
        ] {
            project.write(name, text);
        }
        symlink("../outside/far.h", project.path("link.h")).unwrap();
        for flags in ["-g -MMD -MP", "-gdwarf-5 -O2 -fgpu-rdc -MD -fcolor-diagnostics -Lunused"] {
            let build = || {
                let mut command =
                    project.bare_hipdrv(&format!("{flags} --offload-arch=gfx906 -Ic/empty -c -o k.o"));
                command.arg("-isystem").arg(project.beside("outside")).arg("k: \"é\".hip");
                // One side at a time, so that no scan runs while the files are away.
                command
            };
            for side in ["--cuda-host-only", "--cuda-device-only"] {
                let one_side = || {
                    let mut command = build();
                    command.arg(side);
                    command
                };
                assert_contains(&agrees(&project, one_side, &["k.o", "k.d"]), &["from the source"]);
                assert_eq!(counts(&project), [1, 0, 0], "{flags} {side}");
            }
        }
    }

    #[test]
    #[ignore = "needs clang 21"]
    fn a_second_checkout_hits_until_a_header_outside_it_changes() {
        let mut project = Project::new();
        let _server = Server::start(&mut project);
        project.write("../outside/far.h", "#define FAR 1\n");
        let build = |project: &mut Project, name: &str| {
            project.write(format!("{name}/inc/prelude.h"), PRELUDE).write(format!("{name}/build/log"), "");
            project.write(
                format!("{name}/k.hip"),
                format!("{KERNEL}#include <far.h>\n__device__ int far = FAR;\n"),
            );
            let (base, cache, outside) =
                (project.path(name), project.beside(name), project.beside("outside"));
            project.set("HIPDRV_CACHE_BASE_DIR", &base).set("HIPDRV_CACHE_DIR", cache);
            let (shown, outside) = (base.display(), outside.display());
            let line = format!(
                "--offload-arch=gfx906 -g -ffile-prefix-map={shown}=. -I{shown}/inc -I{outside} -MD -c {shown}/k.hip"
            );
            let command = || {
                let mut command = project.bare_hipdrv(&line);
                command.current_dir(base.join("build"));
                command
            };
            agrees(project, command, &[&format!("{name}/build/k.o"), &format!("{name}/build/k.d")]);
            counts(project)
        };
        assert_eq!(build(&mut project, "first"), [2, 0, 0]);
        assert_eq!(build(&mut project, "second"), [0, 2, 0]);
        project.write("../outside/far.h", "#define FAR 2\n");
        assert_eq!(build(&mut project, "third"), [2, 0, 0]);
    }

    #[test]
    #[ignore = "needs clang 21"]
    fn an_error_is_reported_once_and_what_cannot_travel_runs_here() {
        let mut project = Project::new();
        let _server = Server::start(&mut project);
        project.set("SOURCE_DATE_EPOCH", "0").write("blob", "bytes");
        for (text, flags, files, expected) in [
            ("int x = nowhere;", "", &[][..], [1, 0, 0]),
            // This server keeps failures, which must not be taken on trust.
            ("int x = nowhere;", "", &[], [1, 0, 0]),
            ("#include \"missing.h\"", "", &[], [0, 0, 0]),
            ("asm(\".incbin \\\"blob\\\"\");", "", &["k.o"], [0, 0, 0]),
            ("auto day = __DATE__;", "", &["k.o"], [0, 0, 0]),
            ("int split;", "-g -gsplit-dwarf", &["k.o", "k.dwo"], [0, 0, 0]),
            ("#pragma GCC dependency \"blob\"\nint x;", "-w", &["k.o"], [0, 0, 0]),
        ] {
            project.write("k.hip", text);
            let said = agrees(
                &project,
                || project.bare_hipdrv(&format!("{flags} --cuda-host-only -c k.hip")),
                files,
            );
            assert_eq!(said.matches("error:").count(), usize::from(files.is_empty()), "{said}");
            assert_eq!(counts(&project), expected, "{text}");
        }
    }

    #[test]
    #[ignore = "needs clang 21"]
    fn a_server_that_dies_in_mid_build_costs_one_warning() {
        let mut project = Project::new();
        let server = Server::with_hooks(&mut project, HOLD, ":");
        project.set("HIPDRV_JOBS", "1").set("HIPDRV_TRACE", "../trace");
        let build = project.bare_hipdrv(LINE).stderr(Stdio::piped()).spawn().unwrap();
        // All three are there at once, so none holds the one local slot.
        wait_until(|| started(&project) == 3);
        drop(server);
        let ended = build.wait_with_output().unwrap();
        let said = String::from_utf8_lossy(&ended.stderr);
        assert!(ended.status.success() && said.matches(WARNING).count() == 1, "{said}");
        assert_eq!(counts(&project), [0, 0, 3]);
        assert_object_is_right(&project);

        // No later job tries it, until doctor has found it sound.
        let _server = Server::start(&mut project);
        assert_eq!(project.bare_hipdrv(LINE).arg("-DLATER").ok().stderr, "");
        assert_eq!(counts(&project), [0, 0, 3]);
        assert_contains(&project.hipdrv("doctor").ok().stdout, &["cluster"]);
        project.bare_hipdrv(LINE).arg("-DAGAIN").ok();
        assert_contains(&project.hipdrv("cache stats").ok().stdout, &["meant for a cluster", "fallbacks"]);
        assert_eq!(counts(&project), [3, 0, 0]);
        let report: Value =
            serde_json::from_str(&project.hipdrv("report --json ../trace").ok().stdout).unwrap();
        let jobs = |name: &str| {
            report["served"].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap()["jobs"]
                .clone()
        };
        assert_eq!([jobs("fallback"), jobs("remote")], [6, 3]);
    }

    #[test]
    #[ignore = "needs clang 21"]
    fn a_slow_frozen_or_absent_server_costs_one_warning() {
        for (signal, variable, value, cause) in [
            (None, "HIPDRV_REMOTE_TIMEOUT", "1", "took over 1 s"),
            (Some(Signal::STOP), "HIPDRV_REMOTE_OPTIONS", "--request-timeout=1", "Deadline Exceeded"),
            (Some(Signal::KILL), "HIPDRV_REMOTE_JOBS", "1", "failed to connect"),
        ] {
            let mut project = Project::new();
            let server = Server::with_hooks(&mut project, HOLD, ":");
            signal.into_iter().for_each(|signal| server.signal(signal));
            let said = project.bare_hipdrv(LINE).env(variable, value).ok().stderr;
            assert!(said.matches(WARNING).count() == 1 && said.contains(cause), "{said}");
            assert_eq!(counts(&project), [0, 0, 3]);
            assert_object_is_right(&project);
        }
    }

    #[test]
    #[ignore = "needs clang 21"]
    fn a_worker_with_another_build_of_clang_is_not_used() {
        let mut project = Project::new();
        let (real, own) = (llvm_tool("clang").canonicalize().unwrap(), project.beside("llvm/bin"));
        // The same version, with another build id.
        let mut other = fs::read(&real).unwrap();
        let id = other.windows(8).position(|bytes| bytes == b"\x03\0\0\0GNU\0").unwrap() + 8;
        other[id] ^= 1;
        fs::write(project.beside("other"), other).unwrap();
        project.command("install", "-D").arg(&real).arg(own.join("clang")).ok();
        symlink("clang", own.join("clang++")).unwrap();
        symlink(real.with_file_name("../lib"), project.beside("llvm/lib")).unwrap();
        for tool in ["lld", "ld.lld", "clang-offload-bundler"] {
            symlink(llvm_tool(tool), own.join(tool)).unwrap();
        }
        project.set("HIP_CLANG_PATH", &own);
        let swap = ("mv llvm/bin/clang ours; install other llvm/bin/clang", "mv ours llvm/bin/clang");
        let _server = Server::with_hooks(&mut project, swap.0, swap.1);
        let said = project.bare_hipdrv("--cuda-host-only -c k.hip").ok().stderr;
        assert_contains(&said, &[WARNING, "a worker has another clang"]);
        assert_eq!(counts(&project), [0, 0, 1]);
        assert_contains(&project.hipdrv("doctor").fails().stdout, &["a worker has another clang"]);
    }

    #[test]
    #[ignore = "needs clang 21"]
    fn remote_slots_are_shared_and_an_interrupt_ends_the_clients() {
        let mut project = Project::new();
        let _server = Server::with_hooks(&mut project, HOLD, ":");
        let client = format!("echo $$ >>{}; exec /usr/bin/trexe \"$@\"", project.beside("clients").display());
        let path =
            format!("{}:/usr/bin:/bin", project.script("../bin/trexe", &client).parent().unwrap().display());
        project.set("PATH", path).set("HIPDRV_REMOTE_JOBS", "2");
        let start = |output: &str| {
            use std::os::unix::process::CommandExt;
            // SAFETY: it only restores signals' defaults.
            unsafe {
                project
                    .bare_hipdrv(LINE)
                    .args(["-o", output])
                    .pre_exec(crate::support::restore_signals)
                    .spawn()
                    .unwrap()
            }
        };
        let mut first = start("k.o");
        wait_until(|| started(&project) == 2);
        let mut second = start("second.o");
        let staged =
            || project.command("find", "../tmp -name clang.version").outcome().stdout.lines().count();
        wait_until(|| staged() == 6);
        for build in [&mut second, &mut first] {
            kill_process(Pid::from_child(build), Signal::INT).unwrap();
            assert_eq!(build.wait().unwrap().signal(), Some(libc::SIGINT));
        }
        let clients = project.text("../clients");
        assert_eq!(clients.lines().count(), 2);
        wait_until(|| clients.lines().all(|id| !Path::new("/proc").join(id).join("exe").exists()));
        assert_eq!(fs::read_dir(project.beside("tmp")).unwrap().count(), 0);

        // An interrupt is no outage.
        project.write("../go", "");
        assert_eq!(project.bare_hipdrv(LINE).ok().stderr, "");
        assert_eq!(counts(&project)[2], 0);
    }

    #[test]
    #[ignore = "needs clang 21"]
    fn options_reach_the_client_and_a_token_reaches_no_message() {
        let mut project = Project::new();
        let _server = Server::start(&mut project);
        for (options, expected) in [
            ("--salt=a", [3, 0, 0]),
            ("--salt=a", [0, 3, 0]),
            ("--salt=a --platform-properties=pool=big", [3, 0, 0]),
        ] {
            project.hipdrv("cache clear").ok();
            project.bare_hipdrv(LINE).env("HIPDRV_REMOTE_OPTIONS", options).ok();
            assert_eq!(counts(&project), expected, "{options}");
        }
        let refusing = project
            .write("token", "SECRET\n")
            .script("../bin/trexe", "echo 'Error in trexe: bad token SECRET' >&2; exit 1");
        project.set("PATH", format!("{}:/usr/bin:/bin", refusing.parent().unwrap().display()));
        project.set("HIPDRV_REMOTE_OPTIONS", "--access-token=token").set("HIPDRV_EXPLAIN", "1");
        let said = ["-DNEW", "-###"].map(|word| project.bare_hipdrv(LINE).arg(word).ok().stderr).concat();
        assert!(said.contains("bad token (token)") && !said.contains("SECRET"), "{said}");
    }
}
