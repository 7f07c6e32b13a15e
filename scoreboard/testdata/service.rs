//! Leaks in Rust. The argument names one. ../README.md has the environment and the output.
use std::collections::{HashMap, VecDeque};
use std::hint::black_box;
use std::time::{Duration, Instant};
use std::{env, mem, thread};

/// Like the mimalloc crate, this calls only the aligned functions.
#[cfg(mimalloc)]
mod mimalloc {
    use std::alloc::{GlobalAlloc, Layout};

    extern "C" {
        fn mi_malloc_aligned(size: usize, alignment: usize) -> *mut u8;
        fn mi_realloc_aligned(block: *mut u8, size: usize, alignment: usize) -> *mut u8;
        fn mi_free(block: *mut u8);
    }

    struct Mimalloc;

    unsafe impl GlobalAlloc for Mimalloc {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            mi_malloc_aligned(layout.size(), layout.align())
        }

        unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
            mi_realloc_aligned(block, size, layout.align())
        }

        unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
            mi_free(block)
        }
    }

    #[global_allocator]
    static ALLOCATOR: Mimalloc = Mimalloc;
}

const BLOCK: usize = 8192;

#[derive(Default)]
struct State {
    leaked: usize,
    samples: Vec<u64>,
    seen: HashMap<u64, u64>,
    recent: VecDeque<Vec<u8>>,
}

#[inline(never)]
fn leak_box(state: &mut State) {
    black_box(Box::leak(vec![1u8; BLOCK].into_boxed_slice()));
    state.leaked += BLOCK;
}

#[inline(never)]
fn push_samples(state: &mut State) {
    for sample in 0..1024 {
        state.samples.push(sample);
    }
    state.leaked = mem::size_of_val(state.samples.as_slice());
}

#[inline(never)]
fn insert_ids(state: &mut State) {
    for _ in 0..300 {
        let id = state.seen.len() as u64;
        state.seen.insert(id, id);
    }
    // Hashing touches every page of the table. It has 8 slots for 7 entries, and a byte more for each.
    state.leaked = state.seen.capacity() / 7 * 8 * (mem::size_of::<(u64, u64)>() + 1);
}

#[inline(never)]
fn keep_recent(state: &mut State) {
    state.recent.push_back(vec![1u8; BLOCK]);
    if state.recent.len() > 500 {
        state.recent.pop_front();
    }
}

fn main() {
    let tick: fn(&mut State) = match env::args().nth(1).as_deref() {
        Some("box") => leak_box,
        Some("vec") => push_samples,
        Some("map") => insert_ids,
        Some("ring") => keep_recent,
        _ => panic!("want box, vec, map or ring"),
    };
    let requests = if env::var("LOAD").as_deref() == Ok("busy") { 400 } else { 1 };
    let mut state = State::default();
    let mut deadline = Instant::now();
    for now in 0u64.. {
        for request in 0..requests {
            black_box(format!("request {request}"));
        }
        tick(black_box(&mut state));
        if now % 25 == 0 {
            println!("leaked {}", state.leaked);
        }
        deadline += Duration::from_millis(10);
        thread::sleep(deadline.saturating_duration_since(Instant::now()));
    }
}
