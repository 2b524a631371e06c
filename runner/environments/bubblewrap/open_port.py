"""Opens a port inside a sandbox, and hands it over the socket that is its standard input.

    open_port.py PID ADDRESS PORT

It hands over nothing where a program in there has the port.
A process of its own, since one that enters a user namespace can have no threads and no way back.
"""

import errno
import os
import socket
import sys

if __name__ == "__main__":
    pid, address, port = sys.argv[1:]
    for namespace in [os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY) for kind in ("user", "net")]:
        os.setns(namespace)
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        listener = socket.create_server((address, int(port)), family=family)
    except OSError as error:
        sys.exit(0 if error.errno == errno.EADDRINUSE else error.strerror)
    socket.send_fds(socket.socket(fileno=0), [b"1"], [listener.fileno()])
