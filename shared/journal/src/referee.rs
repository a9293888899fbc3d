//! The fault suite's hook. A store at `refereed:///FOLDER` asks the socket `FOLDER.referee` before and after each call.
//!
//! Every commit is a call to the store, so whoever listens there can fail it, stall it, or kill the process on either
//! side of it. Nothing else turns this on, and such a store does not open unless someone listens.
//!
//! ```text
//! store:   "put|get|list|delete LENGTH PATH\n", then the content    referee: a verdict
//! store:   one byte, once the call has been made                    referee: a verdict
//! ```

use std::io;
use std::path::Path;

use bytes::Bytes;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::format;

pub const GO_ON: u8 = b'g';
pub const FAIL: u8 = b'f';
pub const NO_SPACE: u8 = b'n';

pub(crate) async fn submit<T>(
    socket: &Path,
    (verb, path, content): (&str, &str, &[Bytes]),
    call: impl Future<Output = object_store::Result<T>>,
) -> object_store::Result<T> {
    let refereed = async {
        let (mut referee, content) = (UnixStream::connect(socket).await?, content.concat());
        ask(&mut referee, &[format!("{verb} {} {path}\n", content.len()).as_bytes(), &content].concat()).await?;
        let outcome = call.await;
        ask(&mut referee, &[0]).await.map(|()| outcome)
    };
    refereed.await.map_err(|cause| object_store::Error::Generic { store: "refereed", source: cause.into() })?
}

async fn ask(referee: &mut UnixStream, question: &[u8]) -> io::Result<()> {
    referee.write_all(question).await?;
    match referee.read_u8().await? {
        GO_ON => Ok(()),
        NO_SPACE => Err(io::ErrorKind::StorageFull.into()),
        _ => Err(io::Error::other("injected fault")),
    }
}

/// The records in the content of a put, if it is an entry or a snapshot of a journal.
pub fn records(path: &str, content: &[u8]) -> Option<Vec<Bytes>> {
    format::decode(path, path.rsplit('/').next()?.parse().ok()?, content).ok()?.records
}
