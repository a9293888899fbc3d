//! The binary's allocator.

use std::ffi::{c_int, c_long};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay` in `mimalloc.h`. The crate has no name for it.
const PURGE_DELAY: c_int = 15;
/// With mimalloc's own second, steady ingest spends a twentieth of its time on getting the same pages again. With
/// ten, a large enrich table that is being built doubles its memory.
const KEEP_FREE_MEMORY_MILLIS: c_long = 3_000;

#[allow(unsafe_code, reason = "the function takes two numbers, and checks them")]
unsafe extern "C" {
    safe fn mi_option_set_default(option: c_int, value: c_long);
}

/// Call it before any other thread starts. `MIMALLOC_PURGE_DELAY` still overrides it.
pub fn tune() {
    mi_option_set_default(PURGE_DELAY, KEEP_FREE_MEMORY_MILLIS);
}
