"""One request through the standard library's client.

Usage: http_client.py HOST PORT PATH BODY_BYTES [HEADER:VALUE...]
Prints the status and Retry-After, having read the whole response.
"""

import http.client
import sys

host, port, path, body_bytes, *headers = sys.argv[1:]
body = bytes(int(body_bytes)) or None
connection = http.client.HTTPConnection(host, int(port), timeout=20)
connection.request("POST" if body else "GET", path, body, dict(line.split(":") for line in headers))
response = connection.getresponse()
response.read()
print(response.status, response.getheader("Retry-After", ""), end="")
