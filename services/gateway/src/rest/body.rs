//! Reads a request's body, within the limits and the gateway's budget.

use std::error::Error as _;
use std::sync::{Arc, LazyLock};

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use http::header::{CONTENT_ENCODING, EXPECT};
use http::request::Parts;
use sluicer_error::{Error, Result};
use sluicer_rpc::{Budget, Compression, Intake, MAX_BODY_BYTES, Share, json_parts, weigh_parts};

static BUDGET: LazyLock<Budget> = LazyLock::new(Budget::default);

/// The body of any other path is a definition or a query, which is parsed whole.
const DOCUMENT_PATHS: [&str; 5] = ["/_bulk", "/_doc", "/_create/", "/_update/", "/v1/logs"];

/// The bytes keep their share of the budget until they and all their slices are dropped.
pub async fn read(head: &Parts, body: Body, limit: usize) -> Result<Bytes> {
    let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    let share = Arc::new(BUDGET.share());
    let mut intake = Intake::new(body.into_data_stream().map_err(unreadable), share.clone(), limit);
    let sent = match intake.all(announced).await {
        Ok(sent) => sent,
        Err(refusal) => {
            tokio::spawn(discard(intake.into_pieces()));
            return Err(refusal);
        }
    };
    let encoding = head.headers.get(CONTENT_ENCODING).map(|own| String::from_utf8_lossy(own.as_bytes()).to_lowercase());
    let bytes = match encoding.as_deref().filter(|_| !sent.is_empty()) {
        None | Some("identity") => sent,
        Some("gzip" | "x-gzip") => intake.inflate(sent, Compression::Gzip).await?,
        Some("deflate") => intake.inflate(sent, Compression::Zlib).await?,
        Some(other) => return Err(Error::unsupported(format_args!("the Content-Encoding [{other}]; use gzip"))),
    };
    let parts = match DOCUMENT_PATHS.iter().any(|own| head.uri.path().contains(own)) {
        true => memchr::memchr_iter(b'\n', &bytes).count() / 2,
        false => json_parts(&bytes),
    };
    share.resize(bytes.len() + weigh_parts(parts)?).await?;
    Ok(Bytes::from_owner(Counted { bytes, _share: share }))
}

struct Counted {
    bytes: Bytes,
    _share: Arc<Share>,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// The listener's own refusal of a slow body is among the causes.
fn unreadable(error: axum::Error) -> Error {
    let own = std::iter::successors(error.source(), |&cause| cause.source()).find_map(|cause| cause.downcast_ref());
    own.cloned().unwrap_or_else(|| Error::illegal_argument(format!("cannot read the request's body: {error}")))
}

/// For a request that is refused unread. A client that waits to be asked for its body sends none.
pub fn skip(head: &Parts, body: Body) {
    if !head.headers.contains_key(EXPECT) && !body.is_end_stream() {
        tokio::spawn(discard(body.into_data_stream().map_err(unreadable)));
    }
}

/// Many clients read no answer until they have sent everything.
async fn discard(mut pieces: impl Stream<Item = Result<Bytes>> + Unpin) {
    let mut bytes = 0;
    while bytes < 2 * MAX_BODY_BYTES
        && let Ok(Some(piece)) = pieces.try_next().await
    {
        bytes += piece.len();
    }
}
