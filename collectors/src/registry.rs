//! The one list of collectors.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Collector, branches::Filter};

macro_rules! registry {
    ($($name:ident,)*) => {
        /// Every collector with its settings: the `[collectors]` section of the config.
        #[derive(Clone, Debug, Default, Deserialize, Serialize)]
        #[serde(default)]
        pub struct Registry {
            $(pub $name: crate::$name::Config,)*
        }

        impl Registry {
            pub const NAMES: &[&str] = &[$(stringify!($name)),*];

            /// Every collector, enabled or not.
            pub fn all(&self) -> Vec<Arc<dyn Collector>> {
                vec![$(Arc::new(self.$name.clone())),*]
            }
        }
    };
}

impl Registry {
    /// Finds settings of two collectors that can't both hold.
    pub fn check(&self) -> Result<(), &'static str> {
        let takes_snapshots = self.funclat.is_enabled() && self.funclat.lbr;
        if takes_snapshots && self.lbr.enabled && self.lbr.filter != Filter::ANY {
            return Err(
                "collectors.funclat.lbr needs collectors.lbr.filter = \"any\", since a CPU has only one filter",
            );
        }
        Ok(())
    }

    /// Leaves in the kernel what only an exported span would show.
    pub fn omit_span_details(&mut self) {
        self.syscalls.buffer_bytes = 0;
        self.syscalls.command_lines = false;
        self.funclat.lbr = false;
    }
}

registry! {
    offcpu,
    schedstat,
    pressure,
    syscalls,
    funclat,
    lbr,
}
