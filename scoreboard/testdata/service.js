// A web service with a path for each leak, and two that have none. Its arguments are the port and the add-on.
'use strict';
const http = require('http');
const zlib = require('zlib');

const addon = { exports: {} };
process.dlopen(addon, process.argv[3]);
const kept = [];
const cache = new Map();
let leaked = 0;

function render() {
  return JSON.stringify(Array.from({ length: 100 }, (_, id) => ({ id, name: `item ${id}` })));
}

function keepBuffer() {
  kept.push(Buffer.alloc(16384, 1));
  leaked += 16384;
}

function callAddon() {
  addon.exports();
  leaked += 16384;
}

function keepListeners() {
  const readings = new Array(4096).fill(0.5);
  kept.push(() => readings);
  leaked += 8 * readings.length;
}

function useCache() {
  cache.set(Math.random(), JSON.parse(render()));
  if (cache.size > 500) cache.delete(cache.keys().next().value);
}

const paths = {
  '/buffer': keepBuffer,
  '/addon': callAddon,
  '/closure': keepListeners,
  '/cache': useCache,
  '/ok': () => zlib.gzipSync(render()),
};

http.createServer((request, response) => {
  paths[request.url]();
  response.end(render());
}).listen(Number(process.argv[2]), '127.0.0.1');
setInterval(() => console.log(`leaked ${leaked}`), 250);
