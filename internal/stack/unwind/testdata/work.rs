use std::collections::BTreeMap;

fn main() {
    let mut map = BTreeMap::new();
    for i in 0u64.. {
        map.insert(format!("{}", i * 7919 % 10007), vec![i; 8]);
    }
}
