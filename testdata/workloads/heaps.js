// Takes the same amount between two checkpoints, and collects. It keeps as many steps' worth as its argument says.
'use strict';
const fs = require('fs');

const kept = [];
fs.writeSync(1, 'ready\n');
while (fs.readSync(0, Buffer.alloc(1)) > 0) {
  kept.push(Array.from({ length: 8 * 1024 }, () => new Array(122).fill(0.5)));
  if (kept.length > Number(process.argv[2])) kept.shift();
  globalThis.gc();
  fs.writeSync(1, `${process.memoryUsage().heapUsed}\n`);
}
