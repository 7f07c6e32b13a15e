"""Reaches probe() by one chain of calls after another. Each checkpoint has Python's own view of the chain."""

from __future__ import annotations

import _thread
import mmap
import os
import sys
import time

# The modules for annotations would take long to load in an emulator.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import FrameType

KEPT: list[object] = []


def checkpoint(line: str) -> None:
    os.write(1, (line + "\n").encode())
    if not os.read(0, 1):
        os._exit(0)


def allocate() -> None:
    KEPT.append(bytearray(123456))


def spin() -> None:
    end = time.thread_time() + 0.05
    while time.thread_time() < end:
        sum(range(100))


def nap() -> None:
    for _ in range(4):
        time.sleep(0.015)


def map_memory() -> None:
    KEPT.append(mmap.mmap(-1, 1 << 20, mmap.MAP_PRIVATE))
    memory = KEPT[-1]
    assert isinstance(memory, mmap.mmap)
    memory[::4096] = bytes(256)


def probe(_: object = None) -> int:
    chain = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        code = frame.f_code
        chain.append(f"{getattr(code, 'co_qualname', code.co_name)} {code.co_filename}:{frame.f_lineno}")
        frame = frame.f_back
    for action in allocate, spin, nap, map_memory:
        action()
    checkpoint(";".join(chain))
    return 0


class Order:
    def __init__(self) -> None:
        self.größe = self.总计()

    def 总计(self) -> int:
        return (1 +
                probe())


def methods() -> None:
    # From 3.13 on, the interpreter puts a frame of its own before an __init__ that is called often.
    class Warm(Order):
        def __init__(self, is_last: bool) -> None:
            if is_last:
                super().__init__()
    for i in range(100):
        Warm(i == 99)


def generators() -> None:
    def inner() -> Iterator[int]:
        yield 1
        yield probe()

    def outer() -> Iterator[int]:
        yield from inner()
    assert [n for n in outer()]


def through_c(depth: int = 12) -> int:
    return sorted([depth - 1], key=through_c)[0] if depth else probe()


def compiled() -> None:
    exec(compile("\n" * 300 + "try:\n  1 / 0\nexcept ZeroDivisionError:\n" + "  x = 1\n" * 200 + "  probe()", "<made>", "exec"))


def thread() -> None:
    done = _thread.allocate_lock()
    done.acquire()

    def run() -> None:
        probe()
        done.release()
    _thread.start_new_thread(run, ())
    done.acquire()


def forked() -> None:
    if os.fork() == 0:
        # The collector must hear of a child before it can probe it.
        checkpoint("forked")
        os._exit(probe())
    os.wait()


def task() -> None:
    import asyncio

    async def handle() -> None:
        await asyncio.sleep(0)
        probe()

    async def serve() -> None:
        await handle()
    asyncio.run(serve())


def deep(depth: int = 700) -> int:
    return deep(depth - 1) if depth else probe()


def brief_code() -> None:
    """Each function allocates as many bytes as its name says. Most take the address of one before them."""
    for size in range(20000, 20300):
        names: dict[str, Callable[[], object]] = {}
        exec(f"def takes_{size}():\n  return bytearray({size} - 1)", {}, names)
        names.popitem()[1]()
        if size % 10 == 0:
            exec(f"def keeps_{size}():\n  block = bytearray({size} - 1)\n  checkpoint('alive')", globals(), names)
            names.popitem()[1]()


def on_device() -> None:
    import ctypes
    cuda, address = ctypes.CDLL(os.environ["CUDA_LIBRARY"]), ctypes.c_void_p()
    checkpoint("loaded")
    cuda.cudaMalloc(ctypes.byref(address), 4096)


checkpoint("ready")
for name in sys.argv[1:]:
    globals()[name]()
checkpoint("done")
