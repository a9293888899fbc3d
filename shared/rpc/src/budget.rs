//! The memory that clients' requests may take in one place: a gateway, or the services of one role.
//!
//! A request takes its share before it is read. Two things decide how full the budget may be for it to get one:
//!
//! - A large request stops short of the top, so large ones never shut out ordinary ones.
//! - A request that has a share may go further than a new one, so work that has begun is finished first.
//!
//! A few requests wait for room, and the rest are refused at once. The smallest are not counted and take no lock.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use sluicer_error::{Error, Result};
use tokio::sync::Notify;
use tokio::time::Instant;

/// The limits on connections and on calls bound what these take together.
const UNCOUNTED_BYTES: usize = 64 << 10;
const LARGE_BYTES: usize = 8 << 20;
/// A request that is larger still counts as this much, and so runs with no other large one.
const ROOM_FOR_LARGE: usize = 256 << 20;
const ROOM_FOR_ORDINARY: usize = 64 << 20;
const ROOM_TO_GROW: usize = 64 << 20;
const MAX_WAITING: usize = 32;
const PATIENCE: Duration = Duration::from_secs(10);

/// Clones share one budget.
#[derive(Clone, Default)]
pub struct Budget(Arc<Shared>);

#[derive(Default)]
struct Shared {
    ledger: Mutex<Ledger>,
    freed: Notify,
}

#[derive(Default)]
struct Ledger {
    used: usize,
    waiting: usize,
    /// The part of `used` whose holders wait for more.
    stuck: usize,
    last_refusal: Option<Instant>,
}

/// One request's part of a budget, which it gives back when it is dropped.
pub struct Share {
    budget: Budget,
    bytes: AtomicUsize,
}

impl Budget {
    /// An empty one.
    pub fn share(&self) -> Share {
        Share { budget: self.clone(), bytes: AtomicUsize::new(0) }
    }
}

impl Share {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes.load(Ordering::Relaxed)
    }

    /// Whether some request is waiting for room, or was refused within `period`.
    pub(crate) fn is_wanted(&self, period: Duration) -> bool {
        let ledger = self.budget.0.ledger.lock();
        ledger.waiting > 0 || ledger.last_refusal.is_some_and(|at| at.elapsed() < period)
    }

    /// Makes the share `bytes` large. If it cannot grow, it stays as it is.
    pub async fn resize(&self, bytes: usize) -> Result<()> {
        let bytes = if bytes <= UNCOUNTED_BYTES { 0 } else { bytes.min(ROOM_FOR_LARGE) };
        if self.try_resize(bytes) {
            return Ok(());
        }
        if let Some(_place) = Place::take(self)
            && tokio::time::timeout(PATIENCE, self.grow_when_freed(bytes)).await.is_ok()
        {
            return Ok(());
        }
        self.budget.0.ledger.lock().last_refusal = Some(Instant::now());
        let limit = (ROOM_FOR_LARGE + ROOM_FOR_ORDINARY + ROOM_TO_GROW) >> 20;
        Err(Error::overloaded(format!("the requests in progress leave no room in their limit of {limit} MB")))
    }

    async fn grow_when_freed(&self, bytes: usize) {
        loop {
            let mut freed = pin!(self.budget.0.freed.notified());
            freed.as_mut().enable();
            if self.try_resize(bytes) {
                return;
            }
            freed.await;
        }
    }

    fn try_resize(&self, bytes: usize) -> bool {
        let held = self.bytes();
        if bytes == held {
            return true;
        }
        let ceiling = ROOM_FOR_LARGE
            + if bytes < LARGE_BYTES { ROOM_FOR_ORDINARY } else { 0 }
            + if held > 0 { ROOM_TO_GROW } else { 0 };
        let mut ledger = self.budget.0.ledger.lock();
        let used = ledger.used - held + bytes;
        if bytes > held && used > ceiling {
            return false;
        }
        ledger.used = used;
        crate::metrics::REQUEST_BYTES.change(bytes.cast_signed() - held.cast_signed(), &[]);
        self.bytes.store(bytes, Ordering::Relaxed);
        if bytes < held && ledger.waiting > 0 {
            self.budget.0.freed.notify_waiters();
        }
        true
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.try_resize(0);
    }
}

/// A place among the requests that wait.
struct Place<'a> {
    ledger: &'a Mutex<Ledger>,
    held: usize,
}

impl<'a> Place<'a> {
    fn take(share: &'a Share) -> Option<Self> {
        let (ledger, held) = (&share.budget.0.ledger, share.bytes());
        let mut own = ledger.lock();
        // If all holders waited, none would ever free anything.
        let is_last_holder = held > 0 && own.stuck + held == own.used;
        if own.waiting == MAX_WAITING || is_last_holder {
            return None;
        }
        own.waiting += 1;
        own.stuck += held;
        Some(Self { ledger, held })
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut ledger = self.ledger.lock();
        ledger.waiting -= 1;
        ledger.stuck -= self.held;
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::future::{BoxFuture, try_join_all};
    use sluicer_error::Kind;

    use super::*;

    fn ask(budget: &Budget, megabytes: usize) -> BoxFuture<'static, Result<Share>> {
        let share = budget.share();
        async move { share.resize(megabytes << 20).await.map(|()| share) }.boxed()
    }

    #[tokio::test]
    async fn large_requests_leave_room_for_ordinary_ones_and_only_a_few_wait() {
        let budget = Budget::default();
        let huge = ask(&budget, 5000).await.unwrap();
        let mut waiting: Vec<_> = (0..MAX_WAITING).map(|_| ask(&budget, 8)).collect();
        assert!(waiting.iter_mut().all(|request| request.now_or_never().is_none()));
        assert_eq!(ask(&budget, 8).now_or_never().unwrap().err().unwrap().kind(), Kind::Overloaded);
        assert!(ask(&budget, 7).now_or_never().unwrap().is_ok());
        drop(huge);
        drop(try_join_all(waiting).await.unwrap());
        assert_eq!(budget.0.ledger.lock().used, 0);
    }

    #[tokio::test]
    async fn holders_never_all_wait_for_each_other() {
        let budget = Budget::default();
        let (first, second) = (ask(&budget, 128).await.unwrap(), ask(&budget, 128).await.unwrap());
        let mut growing = pin!(first.resize(250 << 20));
        assert!((&mut growing).now_or_never().is_none());
        assert!(second.resize(250 << 20).now_or_never().unwrap().is_err());
        drop(second);
        growing.await.unwrap();
    }
}
