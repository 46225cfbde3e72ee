// Opens connections through the box's proxy, fetches 1 MB on each, and keeps them all open.
const { once } = require("node:events");
const { writeFileSync } = require("node:fs");
const http = require("node:http");
const tls = require("node:tls");

const [port, count] = process.argv.slice(2);
const proxy = new URL(process.env.HTTP_PROXY ?? "");

async function hold() {
  const asked = http.request(proxy, { method: "CONNECT", path: `localhost:${port}` }).end();
  const [, socket] = await once(asked, "connect");
  const secure = tls.connect({ socket, servername: "localhost" });
  secure.write(`GET / HTTP/1.1\r\nX-Key: ${process.env.KEY}\r\n\r\n`);
  let left = 1_000_000;
  await new Promise((done) => secure.on("data", (chunk) => (left -= chunk.length) <= 0 && done(null)));
}

Promise.all(Array.from({ length: Number(count) }, hold)).then(() => writeFileSync("held", ""));
