"""A service that leaks, for docs/investigations.md. It serves 100 sessions a second, for a minute."""
import time
import zlib

sessions = {}


def open_session(number):
    sessions[number] = zlib.compressobj()


def reply(number, body):
    stream = sessions[number]
    return stream.compress(body) + stream.flush(zlib.Z_SYNC_FLUSH)


def close_session(number):
    del sessions[number]


def serve(number):
    open_session(number)
    try:
        if number % 4 == 0:
            raise ConnectionResetError("the client went away")
        reply(number, b"hello " * 100)
        close_session(number)
    except ConnectionResetError:
        pass


print("ready", flush=True)
for session in range(6000):
    serve(session)
    time.sleep(0.01)
