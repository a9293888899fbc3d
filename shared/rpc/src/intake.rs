//! Reads what a client sends: within the limit on its size, and never past the request's share of a [`Budget`].
//!
//! A share is taken for the announced size, so a sender could hold one and send nothing. While others want room, a
//! sender that falls behind loses its share.

use std::io::{Cursor, Read};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use futures::{Stream, TryStreamExt};
use sluicer_error::{Error, Kind, Result};
use tokio::time::{Instant, timeout_at};

use crate::Share;
use crate::node::on_cpu_pool;

/// In each period a sender must fill this fraction of its share, so all of it within about a minute.
const PERIOD: Duration = Duration::from_secs(2);
const PERIODS_TO_FILL: usize = 32;
/// The room to try first for inflating, as a multiple of the compressed size.
const LIKELY_RATIO: usize = 8;

#[derive(Clone, Copy)]
pub enum Compression {
    Gzip,
    Zlib,
}

pub struct Intake<S> {
    pieces: S,
    share: Arc<Share>,
    limit: usize,
    /// What has come and has not been taken.
    rest: Bytes,
}

impl<S: Stream<Item = Result<Bytes>> + Unpin> Intake<S> {
    pub fn new(pieces: S, share: Arc<Share>, limit: usize) -> Self {
        Self { pieces, share, limit, rest: Bytes::new() }
    }

    pub fn share(&self) -> &Share {
        &self.share
    }

    /// What has not been read.
    pub fn into_pieces(self) -> S {
        self.pieces
    }

    /// All that is left, of which at least `announced` bytes will come.
    pub async fn all(&mut self, announced: usize) -> Result<Bytes> {
        let bytes = self.read(announced, usize::MAX).await?;
        self.share.resize(bytes.len()).await.map(|()| bytes)
    }

    /// The next `length` bytes, or fewer if the sender has ended.
    pub async fn take(&mut self, length: usize) -> Result<Bytes> {
        self.read(length, length).await
    }

    async fn read(&mut self, announced: usize, most: usize) -> Result<Bytes> {
        self.make_room(announced).await?;
        let (mut bytes, mut pace) = (BytesMut::new(), Pace::default());
        while bytes.len() < most {
            if self.rest.is_empty() {
                let Some(piece) = self.next_piece(&mut pace).await? else { break };
                self.rest = piece;
            }
            let piece = self.rest.split_to(self.rest.len().min(most - bytes.len()));
            if piece.len() == most {
                return Ok(piece);
            }
            let needed = self.within_limit(bytes.len() + piece.len())?;
            if needed > bytes.capacity() {
                let room = if needed <= announced { announced } else { needed.next_power_of_two().min(self.limit) };
                self.make_room(room).await?;
                let mut larger = BytesMut::with_capacity(room);
                larger.extend_from_slice(&bytes);
                bytes = larger;
            }
            bytes.extend_from_slice(&piece);
        }
        Ok(bytes.freeze())
    }

    async fn make_room(&mut self, bytes: usize) -> Result<()> {
        self.share.resize(self.within_limit(bytes)?.max(self.share.bytes())).await
    }

    async fn next_piece(&mut self, pace: &mut Pace) -> Result<Option<Bytes>> {
        while self.share.bytes() > 0 {
            let due = *pace.due.get_or_insert_with(|| Instant::now() + PERIOD);
            if let Ok(piece) = timeout_at(due, self.pieces.try_next()).await {
                return piece.inspect(|piece| pace.received += piece.as_ref().map_or(0, Bytes::len));
            }
            if std::mem::take(pace).received < self.share.bytes() / PERIODS_TO_FILL && self.share.is_wanted(PERIOD) {
                return Err(Error::overloaded("the request arrives too slowly, and others need the memory it holds"));
            }
        }
        self.pieces.try_next().await
    }

    /// The limit applies to the result.
    pub async fn inflate(&mut self, packed: Bytes, compression: Compression) -> Result<Bytes> {
        let (held, packed_bytes) = (self.share.bytes(), packed.len());
        let mut decoder: Box<dyn Read + Send> = match compression {
            Compression::Gzip => Box::new(MultiGzDecoder::new(Cursor::new(packed))),
            Compression::Zlib => Box::new(ZlibDecoder::new(Cursor::new(packed))),
        };
        let (mut plain, mut room) = (Vec::new(), (LIKELY_RATIO * packed_bytes).max(1));
        loop {
            room = room.min(self.limit + 1);
            self.share.resize(held.max(packed_bytes + room)).await?;
            let fill = move || {
                let more = room - plain.len();
                plain.reserve_exact(more);
                decoder.by_ref().take(more as u64).read_to_end(&mut plain).map(|_| (decoder, plain))
            };
            let damaged = |cause| Error::illegal_argument(format!("cannot decompress the request's body: {cause}"));
            (decoder, plain) = on_cpu_pool(fill).await.map_err(damaged)?;
            if self.within_limit(plain.len())? < room {
                plain.shrink_to_fit();
                return self.share.resize(held.max(plain.len())).await.map(|()| plain.into());
            }
            room *= 2;
        }
    }

    fn within_limit(&self, length: usize) -> Result<usize> {
        if length <= self.limit {
            return Ok(length);
        }
        let (amount, unit) = if self.limit < 1 << 20 { (self.limit >> 10, "KB") } else { (self.limit >> 20, "MB") };
        let reason = format!("the request's body is larger than the limit of {amount} {unit}");
        Err(Error::new(Kind::TooLarge, "content_too_long_exception", reason))
    }
}

/// What has come in the current period.
#[derive(Default)]
struct Pace {
    due: Option<Instant>,
    received: usize,
}
