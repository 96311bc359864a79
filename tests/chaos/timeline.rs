//! What happens in a run, with the time of day as the logs have it.

pub fn note(event: impl std::fmt::Display) {
    println!("  {}  {event}", jiff::Timestamp::now().strftime("%H:%M:%S%.3f"));
}
