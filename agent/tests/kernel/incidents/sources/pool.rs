//! The usual pool, whose idle workers wait for the mutex of its queue. Once the file `fault` exists,
//! jobs sleep with another mutex held.

use std::sync::{Mutex, mpsc};
use std::{path::Path, thread, time::Duration};

static LEDGER: Mutex<u64> = Mutex::new(0);

#[inline(never)]
fn book(is_faulty: bool) {
    thread::sleep(Duration::from_millis(if is_faulty { 0 } else { 20 }));
    let mut ledger = LEDGER.lock().unwrap();
    thread::sleep(Duration::from_millis(if is_faulty { 20 } else { 0 }));
    *ledger += 1;
}

fn main() {
    let (jobs, queue) = mpsc::sync_channel(1);
    let queue = Mutex::new(queue);
    thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| loop {
                let job = queue.lock().unwrap().recv().unwrap();
                book(job);
            });
        }
        loop {
            jobs.send(Path::new("fault").exists()).unwrap();
            thread::sleep(Duration::from_millis(10));
        }
    });
}
