// Each request computes for as many milliseconds as its query says.
const express = require("express");

function usedMillis() {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1000;
}

express()
  .get(["/item", "/search", "/report"], (request, response) => {
    const end = usedMillis() + Number(request.query.ms);
    while (usedMillis() < end);
    response.send("ok");
  })
  .listen(8080);
