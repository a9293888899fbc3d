//! Hashes and verifies passwords. A hash is slow on purpose, so those who guess must not be able to make us compute many.
//!
//! A verdict is cached under the stored hash, so a new password leaves the old verdicts unreachable. Hashes get a
//! quarter of the cores, for half of the time. Each user has one place in the queue for them, so guesses at one password
//! do not hold up other users, and a hundred clients that start at once with the right one cost one hash.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use quick_cache::sync::Cache;
use sha2::{Digest, Sha256};
use sluicer_error::{Error, Result};
use tokio::sync::{Mutex, Semaphore, oneshot};

const SHORTEST: usize = 6;
const LONGEST_BYTES: usize = 1024;
const CACHED: usize = 10_000;
const LONGEST_WAIT: Duration = Duration::from_secs(10);

pub struct Passwords {
    right: Cache<[u8; 32], ()>,
    /// Apart, so that guesses cannot push the right ones out.
    wrong: Cache<[u8; 32], ()>,
    /// By stored hash.
    turns: Cache<String, Arc<Mutex<()>>>,
    cores: Arc<Semaphore>,
    last_hash_micros: AtomicU64,
}

impl Default for Passwords {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(4));
        Self {
            right: Cache::new(CACHED),
            wrong: Cache::new(CACHED),
            turns: Cache::new(CACHED),
            cores: Arc::new(Semaphore::new(cores)),
            last_hash_micros: AtomicU64::new(30_000),
        }
    }
}

impl Passwords {
    pub async fn hash(&self, password: String) -> Result<String> {
        if password.chars().count() < SHORTEST || password.len() > LONGEST_BYTES {
            let rule = format_args!("at least [{SHORTEST}] characters long, and have at most [{LONGEST_BYTES}] bytes");
            return Err(Error::validation(format_args!("passwords must be {rule}")));
        }
        let hash = move || Argon2::default().hash_password(password.as_bytes()).map(|hash| hash.to_string());
        self.compute(hash).await?.map_err(Error::internal)
    }

    /// With no `hash`, since there is no such user, it takes as long to say no as it would otherwise.
    pub async fn verify(&self, hash: Option<&str>, username: &str, password: &str) -> Result<bool> {
        let parts = [hash.unwrap_or_default(), "\0", username, "\0", password];
        let key: [u8; 32] = parts.iter().fold(Sha256::new(), Digest::chain_update).finalize().into();
        let known = || self.right.get(&key).map(|()| true).or_else(|| self.wrong.get(&key).map(|()| false));
        if let Some(verdict) = known() {
            return Ok(verdict);
        }
        let Some(hash) = hash else {
            tokio::time::sleep(Duration::from_micros(self.last_hash_micros.load(Ordering::Relaxed))).await;
            self.wrong.insert(key, ());
            return Ok(false);
        };
        let turn = self.turns.get_or_insert_with(hash, || Ok::<_, Error>(Arc::default()))?;
        let busy = |_| Error::overloaded(format!("too many attempts to authenticate as [{username}]"));
        let _turn = tokio::time::timeout(LONGEST_WAIT, turn.lock()).await.map_err(busy)?;
        if let Some(verdict) = known() {
            return Ok(verdict);
        }
        let (hash, password) = (PasswordHash::new(hash).map_err(Error::internal)?, password.to_owned());
        let is_right =
            self.compute(move || Argon2::default().verify_password(password.as_bytes(), &hash)).await?.is_ok();
        if is_right { &self.right } else { &self.wrong }.insert(key, ());
        Ok(is_right)
    }

    /// The thread holds the permit, so a client that hangs up does not free it.
    async fn compute<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        let permit = self.cores.clone().acquire_owned().await.map_err(Error::internal)?;
        let (sender, receiver) = oneshot::channel();
        tokio::task::spawn_blocking(move || {
            let started = Instant::now();
            let (outcome, took) = (work(), started.elapsed());
            drop(sender.send((outcome, took)));
            std::thread::sleep(took);
            drop(permit);
        });
        let (outcome, took) = receiver.await.map_err(Error::internal)?;
        self.last_hash_micros.store(took.as_micros() as u64, Ordering::Relaxed);
        Ok(outcome)
    }
}
