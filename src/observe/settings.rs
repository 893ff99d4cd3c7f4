//! What users can tune: the `[detect]` table of the config file.

use std::time::Duration;

use serde::Deserialize;

use super::Memory;
use super::detect::{self, with_detectors};
use super::rules::{Globs, Rules};
use super::workflow::Declared;
use crate::model::FindingKind;
use crate::model::time::written;

macro_rules! settings {
    ($($kind:ident: $name:ident in $module:ident,)*) => {
        #[derive(Clone, Debug, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct Settings {
            /// How far out of order live events may arrive and still be processed in time order.
            #[serde(with = "written")]
            pub lateness: Duration,
            pub(super) memory: Memory,
            /// Agents that no detector reports on.
            mute: Globs,
            /// Recipients that need not answer.
            pub(super) sinks: Globs,
            /// Agents whose `usage` field is a running total for the conversation, not the usage of
            /// one call.
            pub(super) running_totals: Globs,
            pub(super) workflow: Declared,
            $(pub(super) $name: Rules<detect::$module::Rule>,)*
        }

        impl Default for Settings {
            fn default() -> Self {
                Self {
                    lateness: Duration::from_millis(50),
                    memory: Memory::default(),
                    mute: Globs::default(),
                    sinks: Globs::default(),
                    running_totals: Globs::default(),
                    workflow: Declared::default(),
                    $($name: Rules::default(),)*
                }
            }
        }

        impl Settings {
            pub(super) fn mutes(&self, kind: FindingKind, agent: &str) -> bool {
                let own = match kind {
                    $(FindingKind::$kind => &self.$name.mute,)*
                    // Crashes have no detector, and so no table of their own.
                    FindingKind::Crash => &self.mute,
                };
                self.mute.select_agent(agent) || own.select_agent(agent)
            }
        }
    };
}
with_detectors!(settings);

impl super::Observer {
    pub fn settings(&self) -> &Settings {
        &self.settings
    }
}
