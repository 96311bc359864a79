//! Telling a damaged write-ahead log from a torn one. SQLite reads up to the first frame that is wrong and drops the
//! rest in silence, which is right only for a commit that was cut short. See sqlite.org/fileformat.html#walformat.

const HEADER: usize = 32;
const FRAME_HEADER: usize = 24;
/// Its lowest bit gives the byte order of the checksums.
const MAGIC: u32 = 0x377f_0682;

/// The offset of damage that would cost commits. Damage within the last commit looks like a torn write, and passes.
pub fn damage_in(log: &[u8]) -> Option<usize> {
    // The header is synced before any frame is written.
    let (header, frames) = log.split_at_checked(HEADER).filter(|(_, frames)| !frames.is_empty())?;
    let magic = word(header, 0);
    let page_size = word(header, 8);
    let salt = &header[16..24];
    let read = if magic & 1 == 1 { u32::from_be_bytes } else { u32::from_le_bytes };
    let add = |sums: [u32; 2], bytes: &[u8]| {
        bytes.as_chunks().0.as_chunks().0.iter().fold(sums, |[first, second], [one, other]| {
            let first = first.wrapping_add(read(*one)).wrapping_add(second);
            [first, second.wrapping_add(read(*other)).wrapping_add(first)]
        })
    };
    let mut sums = add([0, 0], &header[..24]);
    if magic & !1 != MAGIC || page_size > 1 << 16 || sums != [word(header, 24), word(header, 28)] {
        return Some(0);
    }
    let size = FRAME_HEADER + page_size as usize;
    let wrong = frames.chunks_exact(size).position(|frame| {
        sums = add(add(sums, &frame[..8]), &frame[FRAME_HEADER..]);
        frame[8..16] != *salt || sums != [word(frame, 16), word(frame, 20)]
    })?;
    // Frames with another salt are left from before the last checkpoint.
    let commits = frames.chunks_exact(size).skip(wrong).filter(|frame| frame[8..16] == *salt && word(frame, 4) != 0);
    (commits.count() > 1).then_some(HEADER + wrong * size)
}

fn word(bytes: &[u8], at: usize) -> u32 {
    bytes[at..].first_chunk().copied().map_or(0, u32::from_be_bytes)
}
