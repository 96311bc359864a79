//! `planted!(Name)` marks a bug that the simulation can switch on, to show that it would find it.
//!
//! To read the product, take it as `false`. That is all it is in a build without the simulation. `bugs.rs` describes
//! each bug.

#[cfg(feature = "sim")]
mod bugs;

#[cfg(feature = "sim")]
pub use bugs::{Bug, plant, planted_bug};

#[cfg(feature = "sim")]
#[macro_export]
macro_rules! planted {
    ($bug:ident) => {
        $crate::planted::Bug::$bug.is_planted()
    };
}

#[cfg(not(feature = "sim"))]
#[macro_export]
macro_rules! planted {
    ($bug:ident) => {
        false
    };
}
