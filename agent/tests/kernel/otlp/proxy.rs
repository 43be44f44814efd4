//! An HTTP proxy that sends everything to one server, whatever name it is asked for.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

pub struct Proxy {
    pub address: SocketAddr,
    /// The head of each connection's first request.
    pub heads: Arc<Mutex<Vec<String>>>,
}

fn relay(client: TcpStream, server: &str, heads: &Mutex<Vec<String>>) -> io::Result<()> {
    let (mut from_client, mut to_client) = (BufReader::new(client.try_clone()?), client);
    let mut head = String::new();
    while from_client.read_line(&mut head)? > "\r\n".len() {}
    heads.lock().unwrap().push(head.clone());
    let mut to_server = TcpStream::connect(server)?;
    match head.starts_with("CONNECT ") {
        true => to_client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?,
        false => to_server.write_all(head.as_bytes())?,
    }
    let mut from_server = to_server.try_clone()?;
    thread::spawn(move || io::copy(&mut from_server, &mut to_client));
    io::copy(&mut from_client, &mut to_server)?;
    to_server.shutdown(Shutdown::Both)
}

impl Proxy {
    pub fn to(server: &str) -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let proxy = Self { address: listener.local_addr()?, heads: Arc::default() };
        let (server, heads) = (server.to_owned(), Arc::clone(&proxy.heads));
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (server, heads) = (server.clone(), Arc::clone(&heads));
                thread::spawn(move || relay(client, &server, &heads));
            }
        });
        Ok(proxy)
    }
}
