// Node's client. `clients.rs` describes the orders that it takes.
// Usage: client.js CONTROL_PORT
const { once } = require("events");
const fs = require("fs");
const net = require("net");
const readline = require("readline");
const tls = require("tls");

function cell([host, port, version, identity, protocols]) {
  const options = {
    host,
    port,
    servername: "site.test",
    ca: fs.readFileSync("site.pem"),
    minVersion: version,
    maxVersion: version,
    ALPNProtocols: protocols.split(","),
  };
  if (identity !== "nobody") {
    options.cert = fs.readFileSync(`${identity}.pem`);
    options.key = fs.readFileSync(`${identity}.key`);
  }
  let socket, chunks, latestSession;

  async function open(session) {
    socket = tls.connect({ ...options, session }).setNoDelay();
    socket.on("session", (it) => (latestSession = it)).on("error", () => {});
    chunks = socket[Symbol.asyncIterator]();
    await once(socket, "secureConnect");
    return `${socket.getProtocol()} ${socket.isSessionReused() ? "resumed" : "full"}`;
  }

  async function get(path) {
    const began = process.hrtime.bigint();
    socket.write(`GET ${path} HTTP/1.1\r\nHost: site.test\r\n\r\n`);
    let reply = "";
    while (!reply.includes(">")) {
      const { value, done } = await chunks.next();
      if (done) throw new Error("closed");
      reply += value;
    }
    return `${process.hrtime.bigint() - began} ${reply.split("\n").pop()}`;
  }

  return async (order) => {
    if (order === "open") return open();
    if (order === "resume") return open(latestSession);
    if (order !== "close") return get(order);
    await new Promise((ended) => socket.end(ended));
    return "closed";
  };
}

net
  .createServer({ noDelay: true }, async (control) => {
    let obey;
    for await (const line of readline.createInterface({ input: control })) {
      if (obey) {
        control.write(`${await obey(line).catch((error) => `failed: ${error.code ?? error}`)}\n`);
      } else {
        obey = cell(line.split(" "));
      }
    }
  })
  .listen(process.argv[2], "127.0.0.1");
