// Each request keeps the event loop for 20 ms.
require("http")
  .createServer((request, response) => {
    const end = performance.now() + 20;
    while (performance.now() < end);
    response.end("ok");
  })
  .listen({ port: 8080, backlog: 4096 });
