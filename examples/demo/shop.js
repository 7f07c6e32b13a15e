// Keeps a buffer of every upload. It runs until it is killed.
const uploads = [];

function takeUpload() {
  uploads.push(Buffer.alloc(16 * 1024, 1));
}

setInterval(takeUpload, 20);
