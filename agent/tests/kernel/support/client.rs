//! Just enough of an HTTP client to see exactly what a server sent.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::clock::TIMEOUT;

pub struct Response {
    pub status: u16,
    pub body: Vec<u8>,
    head: String,
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(':'));
        let (_, value) = headers.find(|(key, _)| key.eq_ignore_ascii_case(name))?;
        Some(value.trim())
    }

    /// The body of a successful response.
    pub fn text(&self) -> Result<&str> {
        let text = str::from_utf8(&self.body).context("the body is not UTF-8")?;
        ensure!(self.status == 200, "status {}: {text}", self.status);
        Ok(text)
    }
}

pub fn get(address: SocketAddr, path: &str) -> Result<Response> {
    request(address, "GET", path, &[])
}

pub fn request(
    address: SocketAddr,
    method: &str,
    path: &str,
    headers: &[&str],
) -> Result<Response> {
    let headers: String = headers.iter().flat_map(|line| [line, "\r\n"]).collect();
    // HTTP/1.0 has no chunks: the body is whatever comes before the server closes.
    let request = format!("{method} {path} HTTP/1.0\r\nHost: {address}\r\n{headers}\r\n");
    exchange(address, request.as_bytes()).with_context(|| format!("{method} {address}{path}"))
}

pub fn exchange(address: SocketAddr, request: &[u8]) -> Result<Response> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_secs_f64(TIMEOUT)))?;
    converse(&mut stream, request)
}

pub fn converse(stream: &mut (impl Read + Write), request: &[u8]) -> Result<Response> {
    stream.write_all(request)?;
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes)?;

    let end_of_head = bytes.windows(4).position(|window| window == b"\r\n\r\n");
    let body = bytes.split_off(end_of_head.context("the response has no head")? + 4);
    let head = String::from_utf8(bytes)?;
    let status = head.split(' ').nth(1).context("no status")?.parse()?;
    Ok(Response { status, body, head })
}
