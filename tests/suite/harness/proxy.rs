//! A loopback proxy before a test server, which plays a bad network or another server's habits.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use super::Db;

/// What becomes of something that the client sends.
pub enum Fate {
    Pass,
    /// The connection is closed instead.
    Cut,
    /// From here on the connection stays open, and carries nothing.
    Silence,
    /// The server gets it, and the connection is closed in place of the answer.
    LoseAnswer,
    /// MySQL only: an error is the answer.
    Refuse,
    /// MySQL only: the server gets this command instead.
    Replace(Vec<u8>),
}

#[derive(Default)]
struct Line {
    is_silent: AtomicBool,
    loses_answer: AtomicBool,
}

/// Each with its connection to the server.
type Lines = Vec<(Arc<Line>, TcpStream)>;

pub struct Proxy {
    pub url: String,
    lines: Arc<Mutex<Lines>>,
    meddled: Arc<AtomicUsize>,
}

/// A whole packet of MySQL's with its header, or whatever has come.
fn receive(from: &mut TcpStream, in_packets: bool) -> Option<Vec<u8>> {
    let mut bytes = vec![0; if in_packets { 4 } else { 1 << 16 }];
    if in_packets {
        from.read_exact(&mut bytes).ok()?;
        bytes.resize(4 + u32::from_le_bytes([bytes[0], bytes[1], bytes[2], 0]) as usize, 0);
        from.read_exact(&mut bytes[4..]).ok()?;
    } else {
        let length = from.read(&mut bytes).ok().filter(|&length| length > 0)?;
        bytes.truncate(length);
    }
    Some(bytes)
}

fn packet(sequence: u8, body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_le_bytes()[..3], &[sequence], body].concat()
}

fn answers(mut server: TcpStream, mut client: TcpStream, line: &Line) {
    while let Some(bytes) = receive(&mut server, false) {
        if line.loses_answer.load(SeqCst) || !line.is_silent.load(SeqCst) && client.write_all(&bytes).is_err() {
            break;
        }
    }
    if !line.is_silent.load(SeqCst) {
        let _ = (client.shutdown(Shutdown::Both), server.shutdown(Shutdown::Both));
    }
}

impl Proxy {
    /// `habit` sees MySQL's commands, and PostgreSQL's bytes as they come.
    pub fn before(db: &Db, habit: impl Fn(&[u8]) -> Fate + Send + Sync + 'static) -> Self {
        let (listener, is_mysql) = (TcpListener::bind("127.0.0.1:0").unwrap(), db.engine.is_mysql());
        let address = db.url.split(['@', '/']).nth(3).unwrap().to_owned();
        let url = db.url.replace(&address, &listener.local_addr().unwrap().to_string())
            + if is_mysql { "?ssl-mode=disabled" } else { "?sslmode=disable" };
        let proxy = Self { url, lines: Arc::default(), meddled: Arc::default() };
        let (lines, meddled) = (proxy.lines.clone(), proxy.meddled.clone());
        let requests = Arc::new(move |mut client: TcpStream, mut server: TcpStream, line: &Line| {
            while let Some(bytes) = receive(&mut client, is_mysql) {
                let fate = match is_mysql {
                    _ if line.is_silent.load(SeqCst) => continue,
                    true if bytes[3] > 0 => Fate::Pass,
                    true => habit(&bytes[4..]),
                    false => habit(&bytes),
                };
                meddled.fetch_add(usize::from(!matches!(fate, Fate::Pass)), SeqCst);
                line.loses_answer.fetch_or(matches!(fate, Fate::LoseAnswer), SeqCst);
                line.is_silent.fetch_or(matches!(fate, Fate::Silence), SeqCst);
                // The other direction notices a failure.
                let _ = match fate {
                    Fate::Pass | Fate::LoseAnswer => server.write_all(&bytes),
                    Fate::Cut => break,
                    Fate::Silence => continue,
                    Fate::Refuse => client.write_all(&packet(1, b"\xff\xd3\x04#42000this is not supported")),
                    Fate::Replace(command) => server.write_all(&packet(0, &command)),
                };
            }
            if !line.is_silent.load(SeqCst) {
                let _ = (client.shutdown(Shutdown::Both), server.shutdown(Shutdown::Both));
            }
        });
        thread::spawn(move || {
            for client in listener.incoming().map(Result::unwrap) {
                let (server, line) = (TcpStream::connect(&address).unwrap(), Arc::<Line>::default());
                [&client, &server].iter().for_each(|end| end.set_nodelay(true).unwrap());
                lines.lock().unwrap().push((line.clone(), server.try_clone().unwrap()));
                let back = (server.try_clone().unwrap(), client.try_clone().unwrap(), line.clone());
                thread::spawn(move || answers(back.0, back.1, &back.2));
                let requests = requests.clone();
                thread::spawn(move || requests(client, server, &line));
            }
        });
        proxy
    }

    /// Meddles once: with the `nth` request that has these words.
    pub fn once(db: &Db, words: &'static str, nth: usize, fate: fn() -> Fate) -> Self {
        let seen = AtomicUsize::new(0);
        Self::before(db, move |bytes| {
            let is_meant = memchr::memmem::find(bytes, words.as_bytes()).is_some();
            if is_meant && seen.fetch_add(1, SeqCst) + 1 == nth { fate() } else { Fate::Pass }
        })
    }

    /// Counts the requests that have these words.
    pub fn counting(db: &Db, words: &'static str) -> (Self, impl Fn() -> usize + use<>) {
        let count = Arc::new(AtomicUsize::new(0));
        let counted = count.clone();
        let habit = move |bytes: &[u8]| {
            counted.fetch_add(memchr::memmem::find(bytes, words.as_bytes()).is_some().into(), SeqCst);
            Fate::Pass
        };
        (Self::before(db, habit), move || count.load(SeqCst))
    }

    pub fn has_meddled(&self) -> bool {
        self.meddled.load(SeqCst) > 0
    }

    /// As a firewall that forgets its connections: new ones work.
    pub fn silence_all(&self) {
        self.lines.lock().unwrap().iter().for_each(|(line, _)| line.is_silent.store(true, SeqCst));
    }

    pub fn cut_all(&self) {
        self.lines.lock().unwrap().drain(..).for_each(|(_, server)| drop(server.shutdown(Shutdown::Both)));
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut_all();
    }
}
