"""What runs in place of `python`. Whatever it imports, every process of every test waits for."""

import marshal
import os
import signal
import socket
import sys

server = socket.socket(socket.AF_UNIX)
server.connect(sys.argv[0].removesuffix("python") + "socket")
blocked = [int(number) for number in signal.pthread_sigmask(signal.SIG_BLOCK, [])]
request = marshal.dumps((os.getpid(), sys.argv[1:], dict(os.environ), blocked))
socket.send_fds(server, [len(request).to_bytes(8)], [0, 1, 2, os.open(".", os.O_RDONLY)])
server.sendall(request)
for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    signal.signal(stop, lambda number, _: server.send(bytes([number])))

status = int(server.recv(16) or -signal.SIGKILL)
if status < 0:
    if status != -signal.SIGKILL:
        signal.signal(-status, signal.SIG_DFL)
    signal.raise_signal(-status)
os._exit(status)
