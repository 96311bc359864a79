//! How a message is cut into frames of bounded size, and put together again.
//!
//! A frame is a message's JSON, as in protocol 1, unless its first byte is one that no JSON starts with.

/// No frame is longer. In protocol 1 a message is one frame.
pub const LARGEST_FRAME: usize = 64 << 20;
pub const PART_BYTES: usize = 256 << 10;
/// Only so that a broken peer cannot take all memory.
pub const LARGEST_MESSAGE: usize = 1 << 30;

const MORE_FOLLOWS: u8 = b'+';
const LAST_PART: u8 = b'.';
const CLOSING: u8 = b'!';
const LONGEST_REASON: usize = 500;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("a message is longer than the {0} bytes that this link carries")]
    TooLarge(usize),
    #[error("a message began before the last one had ended")]
    Interrupted,
    #[error("the other side ended it, because {0}")]
    Closed(String),
}

/// The frames of one message. With no `part_bytes`, the other side takes no parts.
pub fn into_frames(message: Vec<u8>, part_bytes: Option<usize>) -> Result<Vec<Vec<u8>>, FrameError> {
    let most = if part_bytes.is_some() { LARGEST_MESSAGE } else { LARGEST_FRAME };
    if message.len() > most {
        return Err(FrameError::TooLarge(most));
    }
    let size = part_bytes.map_or(most, |size| size.clamp(1, PART_BYTES));
    if message.len() <= size {
        return Ok(vec![message]);
    }
    let last = message.len().div_ceil(size) - 1;
    let frame =
        |(index, part): (usize, &[u8])| [&[if index == last { LAST_PART } else { MORE_FOLLOWS }], part].concat();
    Ok(message.chunks(size).enumerate().map(frame).collect())
}

/// Tells the other side why the link ends, so that both can log it.
pub fn closing_frame(reason: &str) -> Vec<u8> {
    std::iter::once(CLOSING).chain(reason.bytes().take(LONGEST_REASON)).collect()
}

/// Holds the parts that have come so far. It ends with its link, so half a message is never acted on.
#[derive(Debug, Default)]
pub struct Reassembly(Vec<u8>);

impl Reassembly {
    /// Returns a message once it is whole.
    pub fn add(&mut self, frame: &[u8]) -> Result<Option<Vec<u8>>, FrameError> {
        match frame {
            [CLOSING, reason @ ..] => {
                Err(FrameError::Closed(String::from_utf8_lossy(&reason[..reason.len().min(LONGEST_REASON)]).into()))
            }
            [mark @ (MORE_FOLLOWS | LAST_PART), part @ ..] => {
                if self.0.len() + part.len() > LARGEST_MESSAGE {
                    return Err(FrameError::TooLarge(LARGEST_MESSAGE));
                }
                if planted!(ActOnTheLastPartAlone) {
                    self.0.clear();
                }
                self.0.extend_from_slice(part);
                Ok((*mark == LAST_PART).then(|| std::mem::take(&mut self.0)))
            }
            _ if !self.0.is_empty() => Err(FrameError::Interrupted),
            whole => Ok(Some(whole.into())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_of_any_length_goes_in_bounded_frames_and_comes_out_only_whole() {
        let mut reassembly = Reassembly::default();
        for length in 1..40 {
            let message: Vec<u8> = b"{".iter().chain(b"+.!".iter().cycle()).copied().take(length).collect();
            let frames = into_frames(message.clone(), Some(8)).unwrap();
            assert!(frames.iter().all(|frame| frame.len() <= 9));
            let mut results: Vec<_> = frames.iter().map(|frame| reassembly.add(frame).unwrap()).collect();
            assert_eq!(results.pop(), Some(Some(message)));
            assert!(results.iter().all(Option::is_none));
        }
    }

    #[test]
    fn a_peer_that_takes_no_parts_gets_the_message_as_it_is_or_not_at_all() {
        let message = vec![b'1'; PART_BYTES * 2];
        assert_eq!(into_frames(message.clone(), None), Ok(vec![message]));
        assert_eq!(into_frames(vec![0; LARGEST_FRAME + 1], None), Err(FrameError::TooLarge(LARGEST_FRAME)));
    }

    #[test]
    fn a_message_in_the_middle_of_another_is_an_error() {
        let mut reassembly = Reassembly::default();
        assert_eq!(reassembly.add(b"+{"), Ok(None));
        assert_eq!(reassembly.add(b"{}"), Err(FrameError::Interrupted));
    }
}
