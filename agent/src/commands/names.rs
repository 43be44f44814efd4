//! Holds a command's result back until its stacks have names.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use stallscope_collectors::platform::Services;
use tokio::time::sleep;

use super::Signals;
use crate::{runtime, terminal};

/// A longer wait is explained.
const NOTICE_AFTER: Duration = Duration::from_secs(3);

/// A command can't be asked again, so it waits for the kernel's symbols however long they take. That
/// is longest on a node that is short of CPU, where it is needed most. A signal ends the wait.
pub async fn wait(services: &Arc<Services>) -> io::Result<()> {
    let named = async {
        let started = Instant::now();
        let mut is_explained = false;
        while services.is_reading_kernel_symbols() {
            if !is_explained && started.elapsed() > NOTICE_AFTER {
                terminal::print_error!(
                    "Reading the kernel's symbols. Press Ctrl-C to do without them."
                );
                is_explained = true;
            }
            sleep(Duration::from_millis(20)).await;
        }
        runtime::wait_for_symbols(services).await;
    };
    let mut signals = Signals::catch()?;
    tokio::select! {
        () = named => {}
        _ = signals.next() => {}
    }
    Ok(())
}
