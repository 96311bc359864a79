"""A clear-text gRPC member, and calls to it through a TLS listener. Prints how each call ends."""

import queue
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

member, listener, authority = sys.argv[1:]


def refuse(_requests, context):
    context.abort(grpc.StatusCode.NOT_FOUND, "no such thing")


handlers = {
    "Echo": grpc.stream_stream_rpc_method_handler(lambda requests, _context: requests),
    "Refuse": grpc.unary_unary_rpc_method_handler(refuse),
    "RefuseStream": grpc.stream_stream_rpc_method_handler(refuse),
}
server = grpc.server(ThreadPoolExecutor(), [grpc.method_handlers_generic_handler("shop", handlers)])
server.add_insecure_port(member)
server.start()

credentials = grpc.ssl_channel_credentials(Path(authority).read_bytes())
channel = grpc.secure_channel(listener, credentials, [("grpc.ssl_target_name_override", "shop.example")])
never_ending = queue.Queue()
calls = [
    lambda: b"".join(channel.stream_stream("/shop/Echo")(iter([b"one", b"two"]), timeout=20)).decode(),
    lambda: channel.unary_unary("/shop/Refuse")(b"", timeout=20),
    lambda: next(channel.stream_stream("/shop/RefuseStream")(iter(never_ending.get, None), timeout=20)),
]
for call in calls:
    try:
        print(call())
    except grpc.RpcError as error:
        print(error.code().name)
never_ending.put(None)
server.stop(0)
