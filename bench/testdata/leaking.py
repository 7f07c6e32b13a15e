"""Handles the given number of requests some frames deep, and keeps a little of each."""

import contextlib
import json
import os
import sys

SEEN: list[dict[str, object]] = []


def handle(number: int, depth: int) -> int:
    if depth:
        return handle(number, depth - 1)
    if number % 2 == 0:
        SEEN.append({"user": f"user {number}"})
    return len(json.loads(json.dumps([{"id": i, "name": f"item {i}"} for i in range(40)])))


with contextlib.ExitStack() as profilers:
    if "MEMRAY" in os.environ:
        import memray  # type: ignore[import]
        profilers.enter_context(memray.Tracker(
            destination=memray.FileDestination("/dev/null", overwrite=True, compress_on_exit=False),
            trace_python_allocators=os.environ["MEMRAY"] == "objects",
            file_format=memray.FileFormat.AGGREGATED_ALLOCATIONS,
        ))
    print(sum(handle(number, 20) for number in range(int(sys.argv[1]))))
