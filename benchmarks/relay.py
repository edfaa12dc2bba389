"""The fan-out baseline: copies whatever anyone writes to those who wrote `tail`. No files."""

import selectors
import socket
import sys


def main():
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(sys.argv[1])
    listener.listen(128)
    selector = selectors.DefaultSelector()
    selector.register(listener, selectors.EVENT_READ)
    subscribers = []
    print("ready", flush=True)
    while True:
        for key, _ in selector.select():
            if key.fileobj is listener:
                selector.register(listener.accept()[0], selectors.EVENT_READ)
            elif not (data := key.fileobj.recv(65536)):
                selector.unregister(key.fileobj)
                subscribers = [other for other in subscribers if other is not key.fileobj]
            else:
                if data.startswith(b"tail"):
                    subscribers.append(key.fileobj)
                else:
                    for subscriber in subscribers:
                        subscriber.sendall(data)
                key.fileobj.sendall(b"ok\n")


if __name__ == "__main__":
    main()
