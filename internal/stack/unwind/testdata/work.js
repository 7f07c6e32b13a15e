function fib(n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
for (let i = 0; ; i++) {
  const rows = Array.from({ length: 200 }, (_, n) => ({ n, text: `${n * i}`.replace(/1/g, "x") }));
  JSON.parse(JSON.stringify(rows.sort((a, b) => a.text.localeCompare(b.text))));
  fib(18);
}
