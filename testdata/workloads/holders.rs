// Keeps 1,000 boxes in a static, and then waits.
use std::io::Read;
use std::sync::Mutex;

static CACHE: Mutex<Vec<Box<[u8; 200]>>> = Mutex::new(Vec::new());

fn main() {
    for _ in 0..1000 {
        CACHE.lock().unwrap().push(Box::new([1; 200]));
    }
    println!("ready");
    let _ = std::io::stdin().read(&mut [0]);
    println!("{}", CACHE.lock().unwrap().len());
}
