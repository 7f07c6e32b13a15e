// Counts words for as many rounds as its argument says, or until it is killed.
for (let rounds = Number(process.argv[2] ?? Infinity); rounds > 0; rounds--) {
  const counts = new Map();
  for (let i = 0; i < 20000; i++) counts.set("word" + (i % 5000), i);
  JSON.parse(JSON.stringify([...counts]));
}
