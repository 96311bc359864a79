"""The program of the tests' pods. Every answer has the pod's name.

| Port | Protocol |
| 3000 | HTTP |
| 7000 | TCP. Each line is answered with the name and the client's address. |
| 7001 | The same, with the address from a PROXY header of version 1 or 2 |
| 7000 | UDP, likewise |
| 3868 | SCTP. An INIT is answered with an INIT ACK, from a raw socket, since the kernel may lack SCTP. |

After SIGTERM it goes on for a second, as with a usual preStop hook. Then it takes no more connections,
and gives each HTTP client one more answer. It ends a second later, or when the last other client has gone.
"""

import ipaddress
import os
import signal
import socket
import struct
import threading
import time

NAME = os.environ["POD_NAME"]
stopping = threading.Event()


def greeting(client):
    return f"{NAME} {client.removeprefix('::ffff:')}\n".encode()


def serve_http(stream, _client):
    for line in stream:
        if line == b"\r\n":
            is_last = stopping.is_set()
            close = "Connection: close\r\n" if is_last else ""
            stream.write(f"HTTP/1.1 200 OK\r\n{close}Content-Length: {len(NAME)}\r\n\r\n{NAME}".encode())
            stream.flush()
            if is_last:
                return


def greet(stream, client):
    for _ in stream:
        stream.write(greeting(client))
        stream.flush()


def greet_behind_proxy(stream, client):
    if stream.read(5) == b"PROXY":
        client = stream.readline().split()[1].decode()
    elif len(head := stream.read(11)) == 11:
        addresses = stream.read(int.from_bytes(head[9:]))
        if addresses:
            client = str(ipaddress.ip_address(addresses[: 4 if head[8] >> 4 == 1 else 16]))
    greet(stream, client)


def converse(serve, connection, client):
    try:
        with connection, connection.makefile("rwb") as stream:
            serve(stream, client)
    except OSError:
        pass  # A health check resets its connection.


def accept(listener, serve):
    while not stopping.is_set():
        try:
            connection, client = listener.accept()
        except OSError:
            continue
        threading.Thread(target=converse, args=(serve, connection, client[0]), daemon=serve is serve_http).start()


def answer_udp(udp):
    while True:
        _, client = udp.recvfrom(1500)
        udp.sendto(greeting(client[0]), client)


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF


def answer_sctp(raw):
    while True:
        packet, client = raw.recvfrom(1500)
        init = packet[20:]
        if len(init) >= 32 and init[12] == 1:
            head = init[2:4] + init[:2] + init[16:20]
            chunk = struct.pack("!BBHIIHHI", 2, 0, 20, 0x01020304, 65536, 1, 1, 1)
            raw.sendto(head + struct.pack("<I", crc32c(head + bytes(4) + chunk)) + chunk, client)


def in_background(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


def main():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    udp = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
    udp.bind(("::", 7000))
    in_background(answer_udp, udp)
    in_background(answer_sctp, socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_SCTP))
    listeners = []
    for port, serve in [(7001, greet_behind_proxy), (7000, greet), (3000, serve_http)]:
        listeners.append(socket.create_server(("::", port), family=socket.AF_INET6, dualstack_ipv6=True))
        in_background(accept, listeners[-1], serve)
    signal.sigwait([signal.SIGTERM])
    time.sleep(1)
    stopping.set()
    for listener in listeners:
        listener.shutdown(socket.SHUT_RDWR)
    time.sleep(1)


main()
