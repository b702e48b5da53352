// A server on Node's core API, with its defaults. It takes the arguments that peer.py describes, and
// answers in gRPC or in plain HTTP, as it is asked.
const [, port, millis] = process.argv.slice(2);
const GRPC = { ":status": 200, "content-type": "application/grpc" };

function reject(stream, isGrpc) {
  if (isGrpc) {
    const message = "The server does not implement this method";
    return stream.respond({ ...GRPC, "grpc-status": 12, "grpc-message": message }, { endStream: true });
  }
  stream.respond({ ":status": 404 });
  // This throws for a HEAD, and ends the process.
  stream.end("no such page");
}

function answer(stream, isGrpc, body) {
  if (stream.destroyed) return;
  stream.on("wantTrailers", () => stream.sendTrailers({ "grpc-status": 0 }));
  stream.respond(isGrpc ? GRPC : { ":status": 200 }, { waitForTrailers: isGrpc });
  stream.end(body);
}

require("http2")
  .createServer()
  .on("stream", (stream, headers) => {
    const [isGrpc, chunks] = [headers["content-type"] === GRPC["content-type"], []];
    stream.on("data", (chunk) => chunks.push(chunk));
    if (headers[":path"] !== "/shop.Orders/Get") return reject(stream, isGrpc);
    stream.on("end", () => {
      require("fs").writeSync(1, "handled\n");
      setTimeout(answer, millis, stream, isGrpc, Buffer.concat(chunks));
    });
  })
  .listen(port, "0.0.0.0");
