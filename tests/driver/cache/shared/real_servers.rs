//! nginx and SeaweedFS, started on loopback.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command};
use std::time::Instant;

use super::*;

/// Where `tests/run` installs it.
const WEED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/seaweedfs/bin/weed");

struct Server(Child);

impl Server {
    fn start(project: &Project, command: &mut Command, is_ready: impl Fn() -> bool) -> Self {
        let log = fs::File::create(project.beside("server.log")).unwrap();
        let child = command.stdout(log.try_clone().unwrap()).stderr(log).spawn();
        let mut server =
            Self(child.unwrap_or_else(|error| panic!("{command:?}: {error}; tests/run installs it")));
        let started = Instant::now();
        while !is_ready() {
            let is_starting = server.0.try_wait().unwrap().is_none() && started.elapsed() < 4 * PATIENCE;
            assert!(is_starting, "{}", project.text("../server.log"));
            std::thread::sleep(Duration::from_millis(50));
        }
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

fn free_ports<const N: usize>() -> [u16; N] {
    let listeners = [(); N].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    listeners.each_ref().map(|listener| listener.local_addr().unwrap().port())
}

/// Whether an empty request with no credentials succeeds.
fn takes(port: u16, request: &str) -> bool {
    let ask = || {
        let mut stream = TcpStream::connect(("127.0.0.1", port))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        write!(stream, "{request} HTTP/1.0\r\nHost: 127.0.0.1\r\nContent-Length: 0\r\n\r\n")?;
        let mut start = [0; 10];
        stream.read_exact(&mut start).map(|()| start[9] == b'2')
    };
    ask().unwrap_or(false)
}

#[test]
#[ignore = "needs clang 15"]
fn nginx_with_webdav_a_token_and_tls() {
    let (mut project, [plain, secure]) = (Project::new(), free_ports());
    let root = project.beside("nginx");
    fs::create_dir(&root).unwrap();
    let certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem \
        -subj /CN=store -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    project.command("openssl", certificate).current_dir(&root).ok();
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path tmp;"));
    let configuration = format!(
        r#"daemon off; master_process off; pid pid; events {{}}
        http {{ access_log off; {} server {{
            listen 127.0.0.1:{plain}; listen 127.0.0.1:{secure} ssl;
            ssl_certificate cert.pem; ssl_certificate_key key.pem;
            root store; dav_methods PUT; create_full_put_path on; client_max_body_size 0;
            location = /ready {{ return 204; }}
            location /team/ {{ if ($http_authorization != "Bearer right") {{ return 401; }} }}
        }} }}"#,
        temporary.join(" ")
    );
    project.write(root.join("nginx.conf"), configuration);
    let mut nginx = project.command("/usr/sbin/nginx", "-e stderr -c nginx.conf -p");
    let _server = Server::start(&project, nginx.arg(&root), || takes(plain, "GET /ready"));

    project.set("HIPDRV_CACHE_URL", format!("http://127.0.0.1:{plain}")).check_round_trip();
    project
        .set("HIPDRV_CACHE_URL", format!("https://127.0.0.1:{secure}/team"))
        .set("HIPDRV_CACHE_TOKEN", "right");
    assert_contains(&project.on_a_fresh_machine().bare_hipdrv(LINE).ok().stderr, &["certificate"]);
    project.set("SSL_CERT_FILE", root.join("cert.pem")).on_a_fresh_machine().check_round_trip();
    project.set("HIPDRV_CACHE_TOKEN", "wrong").on_a_fresh_machine();
    assert_contains(&project.bare_hipdrv(LINE).ok().stderr, &["status 401"]);
}

#[test]
#[ignore = "needs clang 15"]
fn seaweedfs_as_s3() {
    let (mut project, ports) = (Project::new(), free_ports::<8>());
    let [.., filer, _, s3, _] = ports;
    let key = json!({"accessKey": "key", "secretKey": "right"});
    let users =
        json!({"identities": [{"name": "ci", "credentials": [key], "actions": ["Read", "Write", "List"]}]});
    project.write("../weed/s3.json", users.to_string());
    let mut weed = project.command(
        WEED,
        "-logtostderr server -dir=. -ip=127.0.0.1 -master.telemetry=false -master.electionTimeout=1s \
         -master.volumeSizeLimitMB=8 -volume.max=50 -volume.minFreeSpace=0 -s3 -s3.config=s3.json -s3.port.iceberg=0 \
         -filer.localSocket=filer.sock -s3.localSocket=s3.sock",
    );
    for (part, ports) in ["master", "volume", "filer", "s3"].iter().zip(ports.chunks(2)) {
        weed.args([format!("-{part}.port={}", ports[0]), format!("-{part}.port.grpc={}", ports[1])]);
    }
    // A file in the bucket's folder makes the bucket.
    let is_ready = || takes(s3, "GET /status") && takes(filer, "PUT /buckets/cache/made");
    let _server = Server::start(&project, weed.current_dir(project.beside("weed")), is_ready);

    project
        .set("HIPDRV_CACHE_URL", "s3://cache/hipdrv")
        .set("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{s3}"));
    project
        .set("AWS_ACCESS_KEY_ID", "key")
        .set("AWS_SECRET_ACCESS_KEY", "right")
        .set("HIPDRV_CACHE_TIMEOUT", "60");
    project.check_round_trip();
    project.set("AWS_SECRET_ACCESS_KEY", "wrong").on_a_fresh_machine();
    assert_contains(&project.bare_hipdrv(LINE).ok().stderr, &["status 403", "AWS_ keys"]);
}
