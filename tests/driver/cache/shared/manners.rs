//! The shared store's client behaves as curl and Amazon's clients do.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;

use super::*;

fn with_s3(server: &Mock) -> Project {
    let mut project = Project::new();
    project.set("HIPDRV_CACHE_URL", "s3://bucket/p").set("AWS_ENDPOINT_URL", server.url());
    project.set("AWS_ACCESS_KEY_ID", "key").set("AWS_SECRET_ACCESS_KEY", "secret");
    project
}

#[test]
#[ignore = "needs clang 15"]
fn a_proxy_gets_plain_requests_for_http_and_only_from_its_own_variable() {
    for (variables, is_proxied) in [
        (&["http_proxy"][..], true),
        (&["ALL_PROXY"], true),
        (&["https_proxy"], false),
        (&["http_proxy", "no_proxy"], false),
    ] {
        let [store, proxy] = [(); 2].map(|()| Mock::start(|_, _| Answer::AsAStore));
        let mut project = Project::new();
        project.set("HIPDRV_CACHE_URL", store.url());
        for &name in variables {
            project.set(name, if name == "no_proxy" { "a.test 127.0.0.0/8".into() } else { proxy.url() });
        }
        assert_eq!(project.checked(LINE).shared(), [0, 3, 0], "{variables:?}");
        assert_eq!((store.requests().is_empty(), proxy.requests().is_empty()), (is_proxied, !is_proxied));
        assert!(
            proxy.requests().iter().all(|one| one.method != "CONNECT" && one.path.starts_with(&store.url()))
        );
    }
}

#[test]
#[ignore = "needs clang 15"]
fn slow_down_is_waited_out() {
    let server =
        Mock::start(|request, _| if request.number < 4 { Answer::Status(503) } else { Answer::AsAStore });
    assert_eq!(with_s3(&server).checked(LINE).shared(), [0, 3, 0]);
}

#[test]
#[ignore = "needs clang 15"]
fn s3s_own_word_for_an_error_is_named_with_the_fix() {
    let expired =
        "HTTP/1.1 400 X\r\nContent-Length: 50\r\n\r\n<Error><Code>ExpiredToken</Code><K>key</K></Error>";
    let said = with_s3(&Mock::start(move |_, _| Answer::Raw(expired))).bare_hipdrv(LINE).ok().stderr;
    assert_contains(&said, &["status 400, ExpiredToken (renew the AWS_ keys)"]);

    let mut project = with_s3(&Mock::start(|_, _| Answer::Status(403)));
    project.unset("AWS_ACCESS_KEY_ID").unset("AWS_SECRET_ACCESS_KEY").set("AWS_PROFILE", "ci");
    assert_contains(&project.bare_hipdrv(LINE).ok().stderr, &["requests are unsigned", "export-credentials"]);
}

#[test]
#[ignore = "needs clang 15"]
fn a_store_that_answers_just_in_time_is_left_alone() {
    let server = Mock::start(|_, _| {
        std::thread::sleep(Duration::from_millis(1100));
        Answer::AsAStore
    });
    let mut project = Project::new();
    project.set("HIPDRV_CACHE_URL", server.url()).set("HIPDRV_CACHE_TIMEOUT", "5");
    assert_contains(&project.bare_hipdrv(LINE).ok().stderr, &["it takes over 1 s to answer"]);
    let before = server.requests().len();
    project.bare_hipdrv(&format!("{LINE} -DOTHER")).ok();
    assert_eq!(server.requests().len(), before);
}

#[test]
#[ignore = "needs clang 15"]
fn a_folder_has_the_very_name_that_is_given_and_stays_open_to_its_group() {
    let mut project = Project::new();
    let store = project.beside("").join(std::ffi::OsStr::from_bytes(b"caf\xe9 feature%2Fx"));
    fs::create_dir(&store).unwrap();
    fs::set_permissions(&store, fs::Permissions::from_mode(0o2775)).unwrap();
    let mut url = std::ffi::OsString::from("file:");
    url.push(&store);
    let script = format!("umask 077; \"$0\" {BARE} {LINE}");
    project
        .set("HIPDRV_CACHE_URL", url)
        .command("sh", "-c")
        .arg(script)
        .arg(assert_cmd::cargo_bin!("hipdrv"))
        .ok();
    let (entries, mode) =
        (files_in(&store), |path: &Path| path.metadata().unwrap().permissions().mode() & 0o2777);
    assert!(entries.len() > 3);
    for entry in entries {
        assert_eq!((mode(&entry), mode(entry.parent().unwrap())), (0o640, 0o2770));
    }
}
