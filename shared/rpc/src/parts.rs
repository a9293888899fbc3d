//! How much a request grows when it is parsed. Two bytes can stand for an operation, or for a value of a definition.

use prost::encoding::decode_varint;
use sluicer_error::{Error, Kind, Result};

const MAX_PARTS: usize = 4_000_000;
const BYTES_OF_A_PART: usize = 128;
/// prost refuses a message that nests deeper.
const MAX_DEPTH: usize = 100;

const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const DELIMITED: u64 = 2;
const GROUP_START: u64 = 3;
const GROUP_END: u64 = 4;
const FIXED_32: u64 = 5;

/// The memory that so many parts take once they are parsed.
pub fn weigh_parts(count: usize) -> Result<usize> {
    let reason = || format!("the request has more than the limit of {MAX_PARTS} operations or values");
    match count <= MAX_PARTS {
        true => Ok(count * BYTES_OF_A_PART),
        false => Err(Error::new(Kind::TooLarge, "content_too_long_exception", reason())),
    }
}

/// At least as many as the values of any JSON in `text`.
pub fn json_parts(text: &[u8]) -> usize {
    text.iter().filter(|byte| matches!(byte, b',' | b'[' | b'{')).count()
}

/// About how many elements the repeated fields of a protobuf message have, at any depth. It needs no schema: what is
/// not a message stops making sense after a few bytes.
pub fn message_parts(message: &[u8]) -> usize {
    let mut count = 0;
    count_repeats(message, MAX_DEPTH, &mut count);
    count
}

/// Stops at the first bytes that are not a field.
fn count_repeats(mut message: &[u8], depth: usize, count: &mut usize) -> Option<()> {
    // Most fields are documents. Read as a message, `{` would start a group, which must end with one of these bytes.
    if message.starts_with(b"{") {
        memchr::memchr2(b'|', 0xfc, message)?;
    }
    let mut seen = 0_u128;
    while !message.is_empty() {
        let key = decode_varint(&mut message).ok()?;
        let bit = 1 << (key / 8 % 128);
        let length = match key % 8 {
            VARINT => decode_varint(&mut message).ok().map(|_| 0)?,
            FIXED_64 => 8,
            DELIMITED => usize::try_from(decode_varint(&mut message).ok()?).ok()?,
            GROUP_START | GROUP_END => 0,
            FIXED_32 => 4,
            _ => return None,
        };
        let value = message.split_off(..length)?;
        if key % 8 == DELIMITED {
            *count += usize::from(seen & bit != 0);
            seen |= bit;
            count_repeats(value, depth.checked_sub(1)?, count);
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use sluicer_proto::ingest::v1::{BulkRequest, Operation, StreamBulkRequest};

    use super::*;

    #[test]
    fn operations_count_and_what_their_documents_hold_does_not() {
        let operation = Operation { source: r#"{"a":[1,2,3],"b":"\n"}"#.into(), ..Operation::default() };
        let batch = BulkRequest { index: "logs".into(), operations: vec![operation; 1001], ..BulkRequest::default() };
        assert_eq!(message_parts(&StreamBulkRequest { batch: Some(batch) }.encode_to_vec()), 1000);
    }
}
