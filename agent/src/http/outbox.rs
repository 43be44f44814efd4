//! Answers on their way out, bounded in all. Clients that never read would otherwise keep one each.

use std::{
    collections::VecDeque,
    io,
    pin::Pin,
    sync::{Arc, Mutex, Weak},
    task::{Context, Poll},
};

use hyper::body::{Body, Bytes, Frame, SizeHint};
use stallscope_collectors::platform::lock;

/// What a connection buffers, and so also the limit on a request's head.
pub const CHUNK_BYTES: usize = 32 << 10;

static OUTBOX: Outbox = Outbox::new(64 << 20);

pub fn body(bytes: Vec<u8>) -> axum::body::Body {
    axum::body::Body::new(OUTBOX.post(bytes))
}

struct Outbox {
    most_bytes: usize,
    /// Oldest first.
    answers: Mutex<VecDeque<Arc<Vec<u8>>>>,
}

impl Outbox {
    const fn new(most_bytes: usize) -> Self {
        Self { most_bytes, answers: Mutex::new(VecDeque::new()) }
    }

    /// The oldest give way, as connections do.
    fn post(&'static self, bytes: Vec<u8>) -> Unsent {
        let mut answers = lock(&self.answers);
        let bytes = Arc::new(bytes);
        let mut total = bytes.len() + answers.iter().map(|answer| answer.len()).sum::<usize>();
        while let Some(oldest) = answers.pop_front_if(|_| total > self.most_bytes) {
            total -= oldest.len();
        }
        let unsent = Unsent { outbox: self, left: bytes.len(), bytes: Arc::downgrade(&bytes) };
        answers.push_back(bytes);
        unsent
    }
}

struct Unsent {
    outbox: &'static Outbox,
    bytes: Weak<Vec<u8>>,
    left: usize,
}

impl Unsent {
    fn next_chunk(&mut self) -> io::Result<Bytes> {
        let bytes = self.bytes.upgrade().ok_or_else(|| io::Error::other("it read too slowly"))?;
        let chunk = &bytes[bytes.len() - self.left..][..self.left.min(CHUNK_BYTES)];
        self.left -= chunk.len();
        Ok(Bytes::copy_from_slice(chunk))
    }
}

impl Body for Unsent {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        Poll::Ready((self.left > 0).then(|| self.next_chunk().map(Frame::data)))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.left as u64)
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        lock(&self.outbox.answers).retain(|answer| Arc::as_ptr(answer) != self.bytes.as_ptr());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_answer_gives_way_and_one_that_was_sent_takes_no_room() {
        static OUTBOX: Outbox = Outbox::new(100_000);
        let text: Vec<u8> = (0..40_000).map(|number| (number % 251) as u8).collect();
        let [mut first, mut second] = [(); 2].map(|()| OUTBOX.post(text.clone()));
        assert!(first.next_chunk().is_ok());
        for _ in 0..3 {
            OUTBOX.post(text.clone());
        }
        assert!(first.next_chunk().is_err());
        assert_eq!([(); 2].map(|()| second.next_chunk().unwrap()).concat(), text);
        assert!(OUTBOX.post(vec![0; 200_000]).next_chunk().is_ok());
    }
}
