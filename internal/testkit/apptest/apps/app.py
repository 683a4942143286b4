import random
import time

DOWNLOAD = bytes(8 << 20)


def app(env, start):
    path = env["PATH_INFO"]
    env["wsgi.input"].read()
    time.sleep({"/item": 0.005, "/page": random.uniform(0.2, 0.4), "/report": 2}.get(path, 0))
    body = DOWNLOAD if path == "/download" else b"ok"
    start("200 OK", [("Content-Length", str(len(body)))])
    return [body]
