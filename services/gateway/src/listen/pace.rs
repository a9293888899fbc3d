//! Tells a slow client from a slow server. Only the time in which the next move is the client's counts against it.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::BoxError;
use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use sluicer_error::{Error, Kind};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};

/// The slowest pace that is kept up with: a kilobyte a second.
fn time_for(bytes: usize) -> Duration {
    Duration::from_millis(bytes as u64)
}

/// What has happened on one connection.
#[derive(Default)]
pub struct Activity {
    /// The requests on which the next move is the server's.
    our_turns: AtomicUsize,
    has_moved: AtomicBool,
    written: AtomicUsize,
}

impl Activity {
    pub fn our_turn(self: &Arc<Self>) -> Turn {
        let mut turn = Turn { activity: self.clone(), is_ours: false };
        turn.set_ours(true);
        turn
    }

    /// Ends once the client has neither asked nor read for `at_first`, or for twice `patience` after it has done either.
    pub async fn stalled(&self, at_first: Duration, patience: Duration) {
        let (step, mut left) = (patience / 4, at_first);
        loop {
            sleep(step).await;
            // A rate, since HTTP/2's pings are written too.
            let is_reading = time_for(self.written.swap(0, Relaxed)) >= step;
            let is_active = self.has_moved.swap(false, Relaxed) || is_reading || self.our_turns.load(Relaxed) > 0;
            left = if is_active { 2 * patience } else { left.saturating_sub(step) };
            if left.is_zero() {
                return;
            }
        }
    }
}

/// Whose move it is on one request.
pub struct Turn {
    activity: Arc<Activity>,
    is_ours: bool,
}

impl Turn {
    fn set_ours(&mut self, is_ours: bool) {
        self.activity.has_moved.store(true, Relaxed);
        match (std::mem::replace(&mut self.is_ours, is_ours), is_ours) {
            (false, true) => self.activity.our_turns.fetch_add(1, Relaxed),
            (true, false) => self.activity.our_turns.fetch_sub(1, Relaxed),
            _ => return,
        };
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.set_ours(false);
    }
}

/// A reply. Once a frame of it is ready, the move is the client's, until there is room for the next.
pub struct WatchedBody {
    body: axum::body::Body,
    turn: Turn,
}

impl WatchedBody {
    pub fn new(body: axum::body::Body, mut turn: Turn) -> Self {
        turn.set_ours(false);
        Self { body, turn }
    }
}

impl Body for WatchedBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = Pin::new(&mut self.body).poll_frame(context);
        self.turn.set_ours(frame.is_pending());
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// A request's body, which fails once it has fallen `patience` behind the slowest pace.
pub struct PacedBody {
    body: Incoming,
    /// `None` for a body that may pause.
    patience: Option<Duration>,
    behind: Duration,
    /// When the present wait began, and its end.
    wait: Option<(Instant, Pin<Box<Sleep>>)>,
    is_grpc: bool,
}

impl PacedBody {
    pub fn new(body: Incoming, patience: Option<Duration>, is_grpc: bool) -> Self {
        Self { body, patience, behind: Duration::ZERO, wait: None, is_grpc }
    }

    fn too_slow(&self, patience: Duration) -> BoxError {
        let reason = format!("the client fell {} s behind a pace of 1 KB/s (--client-timeout)", patience.as_secs());
        match self.is_grpc {
            true => sluicer_rpc::status(Error::new(Kind::Timeout, "timeout_exception", reason)).into(),
            false => Error::invalid("timeout_exception", reason).into(),
        }
    }
}

impl Body for PacedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) {
            let waited = self.wait.take().map_or(Duration::ZERO, |(start, _)| start.elapsed());
            let bytes = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()).map_or(0, Bytes::len);
            self.behind = (self.behind + waited).saturating_sub(time_for(bytes));
            return Poll::Ready(frame.map(|frame| frame.map_err(Into::into)));
        }
        let Some(patience) = self.patience else { return Poll::Pending };
        let left = patience.saturating_sub(self.behind);
        let (_, end) = self.wait.get_or_insert_with(|| (Instant::now(), Box::pin(sleep(left))));
        ready!(end.as_mut().poll(context));
        Poll::Ready(Some(Err(self.too_slow(patience))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// Counts the bytes that the client takes, since a whole reply may be one frame.
pub struct WatchedStream<S> {
    stream: S,
    activity: Arc<Activity>,
}

impl<S> WatchedStream<S> {
    pub fn new(stream: S, activity: Arc<Activity>) -> Self {
        Self { stream, activity }
    }

    fn count(&self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if let Poll::Ready(Ok(bytes)) = written {
            self.activity.written.fetch_add(bytes, Relaxed);
        }
        written
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for WatchedStream<S> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, into)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for WatchedStream<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.count(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.count(written)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
