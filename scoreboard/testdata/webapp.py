"""A Flask service with two routes that leak, and one that does not."""

import ctypes
import json
import time

from flask import Flask  # type: ignore[import]

app = Flask(__name__)
VISITS: list[dict[str, object]] = []
libc = ctypes.CDLL("libc.so.6")
libc.malloc.restype = ctypes.c_void_p


def render() -> str:
    return json.dumps([{"id": i, "name": f"item{i}"} for i in range(100)])


def keep_visits() -> str:
    for i in range(50):
        VISITS.append({"time": time.time(), "user": f"user{i}"})
    return render()


def keep_buffer() -> str:
    ctypes.memset(libc.malloc(16384), 1, 16384)
    return render()


app.add_url_rule("/list", view_func=keep_visits)
app.add_url_rule("/ctypes", view_func=keep_buffer)
app.add_url_rule("/ok", view_func=render)
