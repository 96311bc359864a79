#!/usr/bin/env python3
"""A member and the clients of scripts/openstack.

    member NAME      answers HTTP on port 8080 and UDP on 5353 with its name
    udp ADDRESS      prints the answer of UDP port 53
    watch ADDRESS    connects every 50 ms until its input ends, and prints the longest time with no answer, in ms
"""

import contextlib
import http.server
import select
import socket
import sys
import threading
import time


def serve(name: bytes) -> None:
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.send_header("Content-Length", str(len(name)))
            self.end_headers()
            self.wfile.write(name)

    threading.Thread(target=http.server.ThreadingHTTPServer(("", 8080), Handler).serve_forever).start()
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("", 5353))
        while True:
            udp.sendto(name, udp.recvfrom(100)[1])


def ask_by_udp(address: str) -> None:
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.settimeout(2)
        udp.connect((address, 53))
        udp.send(b"?")
        print(udp.recv(100).decode())


def watch(address: str) -> None:
    answered = [time.monotonic()]

    def ask() -> None:
        # Shorter than the wait before a lost SYN is sent again, which would blur the time.
        with contextlib.suppress(OSError), socket.create_connection((address, 80), timeout=0.9) as connection:
            connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
            if b" 200 " in connection.recv(100):
                answered.append(time.monotonic())

    while not select.select([sys.stdin], [], [], 0.05)[0] and time.monotonic() < answered[0] + 300:
        threading.Thread(target=ask, daemon=True).start()
    times = sorted([*answered, time.monotonic()])
    print(round(1000 * max(later - earlier for earlier, later in zip(times, times[1:], strict=False))))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["member", name]:
            serve(name.encode())
        case ["udp", address]:
            ask_by_udp(address)
        case ["watch", address]:
            watch(address)
        case _:
            sys.exit(__doc__)
