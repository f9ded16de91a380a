//! An HTTP store on loopback, which answers as a test tells it to.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use super::PATIENCE;

#[derive(Debug, Clone)]
pub struct Request {
    /// How many came before it.
    pub number: usize,
    pub method: String,
    pub path: String,
    pub authorization: Option<String>,
}

#[derive(Clone)]
pub enum Answer {
    AsAStore,
    Status(u16),
    Body(Vec<u8>),
    /// These bytes, and then the end of the connection.
    Raw(&'static str),
    Never,
    /// A body with no end, in chunks of this size with this pause between them.
    Endless(usize, Duration),
}

pub struct Mock {
    port: u16,
    requests: Mutex<Vec<Request>>,
    news: Condvar,
    entries: Mutex<HashMap<String, Vec<u8>>>,
}

impl Mock {
    pub fn start(answer: impl Fn(&Request, &Self) -> Answer + Send + Sync + 'static) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (requests, news, entries) = Default::default();
        let mock = Arc::new(Self { port: listener.local_addr().unwrap().port(), requests, news, entries });
        let (server, answer) = (mock.clone(), Arc::new(answer));
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (server, answer) = (server.clone(), answer.clone());
                std::thread::spawn(move || server.serve(&stream, &*answer));
            }
        });
        mock
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    /// Returns whether the requests came to be so.
    pub fn waits_for(&self, is_met: impl Fn(&[Request]) -> bool) -> bool {
        let waited =
            self.news.wait_timeout_while(self.requests.lock().unwrap(), PATIENCE, |all| !is_met(all));
        !waited.unwrap().1.timed_out()
    }

    fn receive(&self, reader: &mut impl BufRead) -> Option<(Request, Vec<u8>)> {
        let head: Vec<String> =
            reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let [method, path, _] = head.first()?.split(' ').collect::<Vec<_>>()[..] else { return None };
        let header = |name: &str| {
            let mut fields = head.iter().filter_map(|line| line.split_once(": "));
            fields.find(|field| field.0.eq_ignore_ascii_case(name)).map(|field| field.1.to_owned())
        };
        let mut body = vec![0; header("content-length").map_or(0, |length| length.parse().unwrap())];
        reader.read_exact(&mut body).ok()?;
        let mut requests = self.requests.lock().unwrap();
        let (number, authorization) = (requests.len(), header("authorization"));
        requests.push(Request { number, method: method.into(), path: path.into(), authorization });
        self.news.notify_all();
        Some((requests[number].clone(), body))
    }

    fn serve(&self, mut stream: &TcpStream, answer: &dyn Fn(&Request, &Self) -> Answer) -> io::Result<()> {
        let mut reader = BufReader::new(stream);
        while let Some((request, body)) = self.receive(&mut reader) {
            let (status, body) = match answer(&request, self) {
                Answer::AsAStore if request.method == "PUT" => {
                    self.entries.lock().unwrap().insert(request.path, body);
                    (201, Vec::new())
                }
                Answer::AsAStore => self
                    .entries
                    .lock()
                    .unwrap()
                    .get(&request.path)
                    .map_or((404, Vec::new()), |body| (200, body.clone())),
                Answer::Status(status) => (status, Vec::new()),
                Answer::Body(body) => (200, body),
                Answer::Raw(text) => return stream.write_all(text.as_bytes()),
                Answer::Never => return reader.read_to_end(&mut Vec::new()).map(drop),
                Answer::Endless(size, pause) => {
                    stream.write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")?;
                    let chunk = format!("{size:x}\r\n{}\r\n", "x".repeat(size));
                    loop {
                        stream.write_all(chunk.as_bytes())?;
                        std::thread::sleep(pause);
                    }
                }
            };
            let head = format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n", body.len());
            stream.write_all(&[head.as_bytes(), &body].concat())?;
        }
        Ok(())
    }
}
