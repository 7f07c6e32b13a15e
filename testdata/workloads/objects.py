"""Holds, loses or keeps adding objects, as the argument says."""

from __future__ import annotations

import gc
import os
import sys
import time

COUNT = 5000
SEEN: list[dict[str, object]] = []


class Item:
    def __init__(self, number: int) -> None:
        self.name = f"item {number}"


class Point:
    __slots__ = ("x", "peer")
    peer: object


class Lost(Item):
    pass


class Store:
    shared: list[Point] = []

    def __init__(self) -> None:
        self.entries: dict[int, Item] = {}


class Slotted:
    __slots__ = ("store",)
    store: Store


STORE = Store()
SLOTTED = Slotted()
SLOTTED.store = Store()
TENANTS = {"a secret key": Store()}


def checkpoint(line: str) -> None:
    os.write(1, (line + "\n").encode())
    if not os.read(0, 1):
        os._exit(0)


def remember(item: Item, seen: list[Item] = []) -> None:
    seen.append(item)


def hold() -> None:
    """The checkpoint has how many lists, dicts and tuples there are."""
    local = set()
    for i in range(COUNT):
        STORE.entries[i] = Item(i)
        SLOTTED.store.entries[i] = Item(i)
        TENANTS["a secret key"].entries[i] = Item(i)
        Store.shared.append(Point())
        remember(Item(i))
        local.add(Item(i))
        SEEN.append({"items": [(i, [])]})
    gc.collect()
    gc.disable()
    for _ in range(COUNT):
        ring = Point()
        ring.peer = ring
    del ring
    checkpoint(str(sum(type(o) is list for o in gc.get_objects())))


def lose() -> None:
    import ctypes
    import weakref
    watchers = []
    for i in range(COUNT):
        item = Lost(i)
        watchers.append(weakref.ref(item))
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(item))
    del item
    checkpoint("lost")


def churn() -> None:
    for _ in range(3):
        scratch = [{"id": i} for i in range(20)]
        table = dict.fromkeys(range(1500))
    del scratch, table


def grow_list(number: int) -> None:
    SEEN.append({"user": f"user {number}"})


def grow_dict(number: int) -> None:
    STORE.entries[number] = Item(number)


def grow(kind: str, pause_milliseconds: str) -> None:
    # A smaller list would lie in pages that others have touched, and have no faults.
    for _ in range(150 if kind == "list" else 0):
        SEEN.extend([{}] * 1000)
    number = 0
    while True:
        for _ in range(100):
            number += 1
            globals()["grow_" + kind](number)
        churn()
        time.sleep(int(pause_milliseconds) / 1000)


checkpoint("ready")
globals()[sys.argv[1]](*sys.argv[2:])
