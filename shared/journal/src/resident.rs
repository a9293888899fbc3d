//! Small reads of local files, without a move to another thread, which costs more than they do.

use std::ops::Range;
use std::path::Path;

use bytes::Bytes;

/// `None` unless the ranges are small and the system has them in memory, so this never waits for their content.
#[cfg(target_os = "linux")]
pub fn read_if_in_memory(path: &Path, ranges: &[Range<u64>]) -> Option<Vec<Bytes>> {
    use rustix::io::{ReadWriteFlags, preadv2};
    const MOST_BYTES: u64 = 128 << 10;

    let length = |range: &Range<u64>| range.end.saturating_sub(range.start);
    if ranges.iter().map(length).sum::<u64>() > MOST_BYTES {
        return None;
    }
    let file = std::fs::File::open(path).ok()?;
    let read = |range: &Range<u64>| {
        let mut bytes = vec![0; length(range) as usize];
        let read = preadv2(&file, &mut [std::io::IoSliceMut::new(&mut bytes)], range.start, ReadWriteFlags::NOWAIT);
        (read.ok()? == bytes.len()).then(|| bytes.into())
    };
    ranges.iter().map(read).collect()
}

#[cfg(not(target_os = "linux"))]
pub fn read_if_in_memory(_: &Path, _: &[Range<u64>]) -> Option<Vec<Bytes>> {
    None
}
