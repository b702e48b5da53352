// Five requests at a time wait for the query's milliseconds, as if for a pool of database connections.
const freeAt = [0, 0, 0, 0, 0];

require("node:http")
  .createServer((request, response) => {
    const now = performance.now();
    const end = Math.max(now, freeAt.shift()) + Number(request.url.split("?")[1]);
    freeAt.push(end);
    setTimeout(() => response.end("ok"), end - now);
  })
  .listen(3000, "127.0.0.1");
