// A server that says whether it got the right key and repeats it, and clients of three kinds.
const { createHash } = require("node:crypto");
const { once } = require("node:events");
const { readFileSync } = require("node:fs");
const http = require("node:http");
const http2 = require("node:http2");

const [mode, secure, plain] = process.argv.slice(2);
const key = process.env.KEY;

function verdict(request) {
  const given = request.headers["x-key"] ?? new URL(request.url, "http://x").searchParams.get("k");
  return `${given === key ? "right" : "wrong"} ${given}`;
}

function serve() {
  let finish;
  const answer = (request, response) => {
    const text = verdict(request);
    if (request.url === "/events") {
      // The stream ends only once the client has read its start, so a proxy that buffers would hang.
      response.write(`first\n${text.slice(0, 16)}`);
      finish = () => response.end(text.slice(16));
    } else if (request.url === "/go-on") {
      finish();
      response.end();
    } else {
      response.addTrailers({ "grpc-status": "0" });
      response.end(`${text} over ${request.httpVersion}`);
    }
  };
  const upgrade = (request, socket) => {
    const proof = createHash("sha1")
      .update(`${request.headers["sec-websocket-key"]}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`)
      .digest("base64");
    socket.write(`HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: ${proof}\r\n\r\n`);
    const text = Buffer.from(verdict(request));
    socket.on("error", () => {});
    socket.once("data", () => socket.write(Buffer.concat([Buffer.from([0x81, text.length]), text])));
  };
  const tls = { key: readFileSync("server.key"), cert: readFileSync("server.pem"), allowHTTP1: true };
  http2.createSecureServer(tls, answer).on("upgrade", upgrade).listen(secure, "127.0.0.1", () => {
    http.createServer(answer).on("upgrade", upgrade).listen(plain, "127.0.0.1");
  });
}

async function call() {
  const session = http2.connect(`https://127.0.0.1:${secure}`);
  const overHttp2 = async () => {
    const stream = session.request({ ":path": "/", "x-key": key });
    const [[trailers], chunks] = await Promise.all([once(stream, "trailers"), stream.toArray()]);
    return `${chunks.join("")}, status ${trailers["grpc-status"]}`;
  };
  console.log((await Promise.all([1, 2, 3, 4].map(overHttp2))).join("\n"));

  for (const origin of [`s://127.0.0.1:${secure}`, `://127.0.0.1:${plain}`]) {
    const response = await fetch(`http${origin}/events`, { headers: { "x-key": key } });
    let text = "";
    for await (const chunk of response.body) {
      if (!text) await fetch(`http${origin}/go-on`, { headers: { "x-key": key } });
      text += Buffer.from(chunk);
    }
    console.log(text);

    const socket = new WebSocket(`ws${origin}/?k=${key}`);
    await once(socket, "open");
    socket.send("hello");
    console.log((await once(socket, "message"))[0].data);
  }
  process.exit();
}

mode === "serve" ? serve() : call();
