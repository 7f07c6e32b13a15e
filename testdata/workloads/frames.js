// Reaches probe() by one chain of calls after another, in each tier of V8. Each checkpoint has V8's own view of the chain.
'use strict';
const fs = require('fs');
const vm = require('vm');

const kept = [];
const sleeper = new Int32Array(new SharedArrayBuffer(4));
// It is 0 while the chains warm up, so that the same code runs then.
let amount = 0;

function checkpoint(line) {
  fs.writeSync(1, line + '\n');
  if (fs.readSync(0, Buffer.alloc(1)) === 0) process.exit(0);
}

function allocate() {
  kept[0] = Buffer.allocUnsafeSlow(1 + 123455 * amount);
}

function spin() {
  const end = Date.now() + 60 * amount;
  do {
    for (let i = 0; i < 1 + 10000 * amount; i++) kept[1] = i;
  } while (Date.now() < end);
}

function nap() {
  for (let i = 0; i < 4 * amount; i++) Atomics.wait(sleeper, 0, 0, 15);
}

function report() {
  if (amount === 0) return;
  Error.stackTraceLimit = Infinity;
  Error.prepareStackTrace = (_, sites) => sites;
  const sites = new Error().stack.filter((s) => s.getScriptNameOrSourceURL() && !s.isAsync()).slice(2);
  checkpoint(sites.map((s) => `${s.getFunctionName() || '(anonymous)'} ${s.getScriptNameOrSourceURL()}:${s.getLineNumber()}`).join(';'));
}

function probe() {
  allocate();
  spin();
  nap();
  report();
  return 1;
}

class Größe {
  constructor(depth) {
    this.总计 = this.take(depth);
  }

  take(depth) {
    if (depth === 0) {
      return 1 +
        probe();
    }
    return small(this, depth);
  }
}

function small(step, depth) {
  return step.take(depth - 1) + 1;
}

function* inner() {
  yield 1;
  yield probe();
}

class Fields {
  first = probe();
}

class Shape {
  static area() { return 1; }
}

function changeAndProbe() {
  Reflect.set(Shape, amount ? 'area' : 'other', () => 2);
  return probe();
}

const chains = {
  methods() {
    return new Größe(3).总计;
  },
  closures() {
    const young = Math.random();
    return [1].map((n) => n + young + probe());
  },
  generators() {
    return [...inner()];
  },
  // Its optimised code counts on Shape.area staying the same, and is given up while it is on the stack.
  givenUp() {
    const sum = Shape.area() + changeAndProbe();
    return sum +
      Shape.area();
  },
  fields() {
    return new Fields();
  },
  evaluated: eval('(function inEval() {\n  return probe();\n})\n//# sourceURL=webpack://shop/x.js'),
  // It goes through V8's C++, and back into JavaScript.
  native() {
    return JSON.stringify({ toJSON: () => probe() });
  },
};

function run(chain, warmUps) {
  for (const rounds of warmUps) {
    for (let left = rounds; left >= 0; left--) {
      amount = left === 0 ? 1 : 0;
      kept[2] = chain();
    }
  }
}

// The same code under many names, so that each function takes the place of the one before.
function briefCode() {
  for (let size = 20000; size < 20020; size++) {
    let brief = vm.runInThisContext(`(function Brief${size}() { return Buffer.allocUnsafeSlow(${size}); })`, `brief${size}.js`);
    brief();
    if (size < 20005 || size === 20019) checkpoint('alive');
    brief = null;
    globalThis.gc({ type: 'major', flavor: 'last-resort' });
    globalThis.gc();
  }
}

checkpoint('ready');
for (const name of process.argv.slice(2)) {
  if (name === 'brief') briefCode();
  else if (name === 'cold') run(chains.methods, [0]);
  else run(chains[name], { methods: [0, 100, 1500, 30000], fields: [0], evaluated: [0] }[name] ?? [0, 30000]);
}
checkpoint('done');
