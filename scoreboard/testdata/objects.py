"""Keeps Python's own objects in the way that the argument names. A function that adds to a leak is called keep_..."""

import asyncio
import collections
import functools
import gc
import io
import itertools
import json
import logging
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field

BUSY = os.environ.get("LOAD") == "busy"
TICK = 0.01


@dataclass
class Session:
    user: str
    roles: list[str] = field(default_factory=list)


class Store:
    def __init__(self) -> None:
        self.sessions: dict[str, Session] = {}


STORE = Store()
ARRAYS: list[object] = []
EVENTS: collections.deque[tuple[str, float]] = collections.deque()
ERRORS: list[Exception] = []
TASKS: list[asyncio.Task[None]] = []


def render() -> str:
    """Innocent work, which makes and frees many objects of the same types as the leaks."""
    text = json.dumps([{"id": i, "name": f"item{i}"} for i in range(40)])
    for _ in range(600 if BUSY else 0):
        bytes(1000)
    return text


@functools.lru_cache(maxsize=None)
def describe(user: int) -> tuple[str, str]:
    return f"user {user}", f"/home/user{user}"


@functools.lru_cache(maxsize=2000)
def describe_recent(user: int) -> tuple[str, str]:
    return f"user {user}", f"/home/user{user}"


def keep_in_lru_cache(now: int) -> None:
    for i in range(20):
        describe(20 * now + i)


def keep_session(now: int) -> None:
    for i in range(15):
        STORE.sessions[f"{now}-{i}"] = Session(f"user{now}")


def keep_handler(_: int) -> None:
    for _ in range(6):
        logging.getLogger("jobs").addHandler(logging.Handler())


def keep_array(now: int) -> None:
    import numpy  # type: ignore[import]
    ARRAYS.append(numpy.full(600, now))


def keep_in_default(now: int, seen: list[str] = []) -> None:
    for i in range(60):
        seen.append(f"request {now}, part {i}")


def keep_event(now: int) -> None:
    for i in range(30):
        EVENTS.append((f"event {now}-{i}", time.time()))


def keep_error(now: int) -> None:
    for i in range(6):
        try:
            int(f"not a number: {now}-{i}")
        except ValueError as error:
            ERRORS.append(error)


def keep_cycle(now: int) -> None:
    gc.disable()
    for i in range(20):
        node: dict[str, object] = {"name": f"node {now}-{i}"}
        node["self"] = node


def keep_lost_text(now: int) -> None:
    """ujson 5.10 does not release what a default function returns, if that is not ASCII."""
    import ujson  # type: ignore[import]
    for i in range(30):
        ujson.dumps(io, default=lambda _: f"résumé {now}-{i}")


def use_bounded_cache(now: int) -> None:
    for i in range(20):
        describe_recent(20 * now + i)


def keep_in_local_set() -> None:
    seen = set()
    for now in itertools.count():
        for i in range(40):
            seen.add(f"message {now}-{i}")
        render()
        time.sleep(TICK)


async def wait_for_answer(answers: bool) -> None:
    await (asyncio.sleep(0.2) if answers else asyncio.Event().wait())
    json.dumps({"done": True})


async def keep_task(answers: bool) -> None:
    while True:
        for _ in range(3):
            TASKS.append(asyncio.create_task(wait_for_answer(answers)))
        if answers:
            TASKS[:] = [task for task in TASKS if not task.done()]
        render()
        await asyncio.sleep(TICK)


def repeat(tick: Callable[[int], None]) -> None:
    for now in itertools.count():
        tick(now)
        render()
        time.sleep(TICK)


def main() -> None:
    name = sys.argv[1]
    if name.startswith("tasks"):
        asyncio.run(keep_task(answers=name == "tasks_that_end"))
    elif name == "keep_in_local_set":
        keep_in_local_set()
    else:
        repeat(globals()[name])


if __name__ == "__main__":
    main()
