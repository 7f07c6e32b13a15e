//! Sorts and hashes strings in a thread, for two seconds after a checkpoint.
use std::collections::BTreeMap;
use std::io::Read;
use std::time::{Duration, Instant};

#[inline(never)]
fn index_words(count: u64) -> usize {
    let words: BTreeMap<String, u64> = (0..count).map(|i| (format!("{:x}", i * 2654435761), i)).collect();
    words.len()
}

fn checkpoint(word: &str) {
    println!("{word}");
    if std::io::stdin().read_exact(&mut [0]).is_err() {
        std::process::exit(0);
    }
}

fn main() {
    checkpoint("ready");
    let worker = std::thread::spawn(|| {
        let start = Instant::now();
        while start.elapsed() < Duration::from_secs(2) {
            std::hint::black_box(index_words(10_000));
        }
    });
    worker.join().unwrap();
    checkpoint("done");
}
