// Counts words until it is killed.
for (;;) {
  const counts = new Map();
  for (let i = 0; i < 20000; i++) counts.set("word" + (i % 5000), i);
  JSON.parse(JSON.stringify([...counts]));
}
