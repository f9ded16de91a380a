//! A store in trouble costs bounded time and one warning, never the build.

use std::net::TcpListener;

use super::*;

/// Builds two different objects, as a build of two files would. Returns the one warning.
#[track_caller]
fn warning_of(project: &Project) -> String {
    let mut said = String::new();
    for line in [LINE.to_owned(), format!("{LINE} -DOTHER")] {
        said += &project.bare_hipdrv(&line).ok().stderr;
        assert!(project.read("k.o") == project.uncached(&line).1);
    }
    assert_eq!((said.matches("hipdrv: warning:").count(), said.lines().count()), (1, 2), "{said}");
    assert!(project.new_stats()["shared"]["errors"].as_u64() > Some(0));
    said
}

fn project_at(url: &str) -> Project {
    let mut project = Project::new();
    project.set("HIPDRV_CACHE_URL", url);
    project
}

#[test]
#[ignore = "needs clang 15"]
fn a_server_that_cannot_be_read_is_left_alone() {
    let cases = [
        (Answer::Never, "over 0.5 s"),
        (Answer::Endless(1, Duration::from_millis(20)), "over 0.5 s"),
        (Answer::Endless(1 << 20, Duration::ZERO), "larger than any"),
        (Answer::Raw("HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n"), "larger than any"),
        (Answer::Raw("HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nshort"), "cannot read"),
        (Answer::Raw("not a web server\r\n\r\n"), "does not answer in HTTP"),
        (Answer::Raw("HTTP/1.1 302 X\r\nLocation: /elsewhere\r\nContent-Length: 0\r\n\r\n"), "redirect"),
        (Answer::Status(503), "status 503"),
        (Answer::Status(401), "check the token"),
    ];
    for (answer, cause) in cases {
        let server = Mock::start(move |_, _| answer.clone());
        let mut project = project_at(&server.url());
        project.set("HIPDRV_CACHE_TIMEOUT", if cause.contains("0.5") { "0.5" } else { "60" });
        assert_contains(&warning_of(&project), &[cause, &server.url()]);
        // The first line's two compiles, each perhaps twice, or six times if the server says that it is busy.
        let (requests, most) = (server.requests(), if cause.contains("503") { 12 } else { 4 });
        assert!(
            requests.len() <= most && requests.iter().all(|one| one.path != "/elsewhere"),
            "{requests:?}"
        );
    }
}

#[test]
#[ignore = "needs clang 15"]
fn a_server_that_is_down() {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    assert_contains(&warning_of(&project_at(&format!("http://{address}"))), &["refused"]);
}

#[test]
#[ignore = "needs clang 15"]
fn a_store_that_takes_no_uploads_is_still_read() {
    for (answer, cause) in [(Answer::Status(507), "it is full"), (Answer::Never, "over 2 s")] {
        let server = Mock::start(
            move |request, _| if request.method == "PUT" { answer.clone() } else { Answer::AsAStore },
        );
        let mut project = project_at(&server.url());
        project.set("HIPDRV_CACHE_TIMEOUT", "2");
        assert_contains(&warning_of(&project), &["cannot write", cause]);
        let before = server.requests().len();
        project.bare_hipdrv(&format!("{LINE} -DTHIRD")).ok();
        let later = server.requests().split_off(before);
        assert!(later.len() >= 2 && later.iter().all(|request| request.method == "GET"), "{later:?}");
    }
}

#[test]
#[ignore = "needs clang 15"]
fn a_request_that_fails_once_is_no_trouble() {
    for answer in [Answer::Status(503), Answer::Raw("")] {
        let server = Mock::start(
            move |request, _| if request.number == 0 { answer.clone() } else { Answer::AsAStore },
        );
        project_at(&server.url()).check_round_trip();
    }
}

#[test]
#[ignore = "needs clang 15"]
fn nonsense_and_an_entry_that_unpacks_without_end() {
    let endless = zstd::encode_all(&[0; 1 << 20][..], 1).unwrap().repeat(20_000);
    for body in [b"<html>Please log in</html>".to_vec(), Vec::new(), endless] {
        let server = Mock::start(move |_, _| Answer::Body(body.clone()));
        assert_contains(&warning_of(&project_at(&server.url())), &["damaged"]);
    }
}

#[test]
#[ignore = "needs clang 15"]
fn damage_to_any_entry_is_mended_by_the_next_build() {
    let project = Project::with_shared_folder();
    let line = format!("{LINE} -MD");
    let object = project.checked(&line).object;
    let files = files_in(&project.beside("store"));
    for (index, file) in files.iter().enumerate() {
        let mut bytes = fs::read(file).unwrap();
        match index % 3 {
            0 => bytes.truncate(bytes.len() / 2),
            1 => *bytes.last_mut().unwrap() ^= 0x55,
            _ => bytes = fs::read(&files[index - 1]).unwrap(),
        }
        fs::write(file, bytes).unwrap();
        let said = project.on_a_fresh_machine().bare_hipdrv(&line).ok().stderr;
        assert!(project.read("k.o") == object && said.matches("damaged").count() == 1, "{index}: {said}");
    }
    assert_eq!(project.on_a_fresh_machine().checked(&line).shared(), [3, 0, 0]);
}

#[test]
#[ignore = "needs clang 15"]
fn a_folder_that_is_none_or_that_hangs() {
    let mut project = Project::with_shared_folder();
    project.bare_hipdrv(LINE).ok();
    for file in files_in(&project.beside("store")) {
        fs::remove_file(&file).unwrap();
        project.command("mkfifo", "").arg(file).ok();
    }
    project.set("HIPDRV_CACHE_TIMEOUT", "0.5").on_a_fresh_machine();
    assert_contains(&warning_of(&project), &["over 0.5 s"]);
    project
        .set("HIPDRV_CACHE_URL", format!("file://{}", project.path("k.hip").display()))
        .on_a_fresh_machine();
    assert_contains(&warning_of(&project), &["Not a directory"]);
}

#[test]
#[ignore = "needs clang 15"]
fn a_secret_is_sent_and_shows_nowhere() {
    let server = Mock::start(|_, _| Answer::Status(403));
    let (url, with_password) = (server.url(), server.url().replace("//", "//me:s%65cret@"));
    let s3 =
        [("AWS_ACCESS_KEY_ID", "secret"), ("AWS_SECRET_ACCESS_KEY", "x"), ("AWS_SESSION_TOKEN", "secret")];
    let cases = [
        (&*url, &[("HIPDRV_CACHE_TOKEN", "secret")][..], "Bearer secret"),
        (&url, &[("HIPDRV_CACHE_TOKEN_FILE", "../token")], "Bearer secret"),
        (&with_password, &[], "Basic bWU6c2VjcmV0"),
        ("s3://bucket", &s3, "X-Amz-Security-Token=secret"),
    ];
    for (store, variables, sent) in cases {
        let mut project = project_at(store);
        project.set("AWS_ENDPOINT_URL", &url).set("HIPDRV_TRACE", "../trace").write("../token", "secret\n");
        variables.iter().for_each(|(name, value)| _ = project.set(name, value));
        let mut shown = project.bare_hipdrv(LINE).env("HIPDRV_EXPLAIN", "1").ok().stderr;
        let last = server.requests().pop().unwrap();
        assert_contains(&format!("{} {:?}", last.path, last.authorization), &[sent]);
        assert_contains(&shown, &["status 403"]);
        for words in ["cache stats", "cache stats --json", "report ../trace"] {
            shown += &project.hipdrv(words).ok().stdout;
        }
        for file in ["cache", "trace"].iter().flat_map(|folder| files_in(&project.beside(folder))) {
            shown += &String::from_utf8_lossy(&fs::read(file).unwrap());
        }
        assert!(
            ["secret", "s%65cret", "bWU6c2VjcmV0"].iter().all(|secret| !shown.contains(secret)),
            "{store}"
        );
    }
}

#[test]
#[ignore = "needs clang 15"]
fn s3_with_no_keys_goes_unsigned_to_the_endpoint() {
    let server = Mock::start(|_, _| Answer::AsAStore);
    project_at("s3://bucket/a prefix").set("AWS_ENDPOINT_URL", server.url()).check_round_trip();
    let is_bare =
        |one: &mock::Request| one.path.starts_with("/bucket/a%20prefix/") && !one.path.contains("X-Amz");
    assert!(server.requests().iter().all(is_bare), "{:?}", server.requests());
}
