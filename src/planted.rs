//! `planted!(Name)` marks a bug that the simulation can switch on, to show that it would find it.
//!
//! To read the product, take it as `false`. That is all it is in a build without the simulation. `io/sim/planted.rs`
//! describes each bug.

#[cfg(feature = "sim")]
macro_rules! planted {
    ($bug:ident) => {
        $crate::io::sim::Bug::$bug.is_planted()
    };
}

#[cfg(not(feature = "sim"))]
macro_rules! planted {
    ($bug:ident) => {
        false
    };
}
