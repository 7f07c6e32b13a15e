#[inline(never)]
fn tally() -> usize {
    std::env::args().collect::<std::collections::BTreeSet<_>>().len()
}

fn main() {
    println!("{}", tally());
}
