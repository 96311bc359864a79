"""Opens many connections to a VIP's port 80, and checks that early and late ones are answered while all are open.

Usage: hold_connections.py VIP COUNT
"""

import errno
import socket
import sys

vip, count = sys.argv[1], int(sys.argv[2])
connections: list[socket.socket] = []
# Each has its own port, as the kernel's search for a free one gets slower with every connection.
ports = iter(range(2_000, 60_000))
while len(connections) < count:
    try:
        connections.append(socket.create_connection((vip, 80), timeout=60, source_address=("", next(ports))))
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        continue
    if len(connections) % 5_000 == 0:
        print(f"{len(connections)} are open", flush=True)
# The newest comes first. haproxy accepts in order, so its answer shows that it holds them all.
asked = connections[::-500]
for connection in asked:
    connection.sendall(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
    answer = connection.recv(4096)
    if answer[8:13] != b" 200 ":
        sys.exit(f"one of {count} connections got {answer!r}")
print(f"{count} connections are open, and all {len(asked)} that asked were answered")
