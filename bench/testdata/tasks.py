"""Runs short tasks, each in a forked process, for some seconds, and prints how many."""

import json
import multiprocessing
import sys
import time


def task(number: int) -> int:
    return len(json.dumps([{"id": i, "text": "x" * (600 + number % 7)} for i in range(300)]))


done = 0
end = time.monotonic() + float(sys.argv[1])
while time.monotonic() < end:
    worker = multiprocessing.get_context("fork").Process(target=task, args=(done,))
    worker.start()
    worker.join()
    assert worker.exitcode == 0
    done += 1
print(done)
