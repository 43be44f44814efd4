//! The one list of collectors.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Collector;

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

registry! {
    offcpu,
    schedstat,
    pressure,
    syscalls,
    funclat,
    lbr,
}
