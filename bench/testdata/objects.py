"""Builds and drops small objects, for the given number of rounds."""

import json
import sys


def handle(number: int) -> int:
    record = {"id": number, "tags": [f"tag{i}" for i in range(10)], "score": number * 0.5}
    return len(json.loads(json.dumps(record))["tags"])


print(sum(handle(number) for number in range(int(sys.argv[1]))))
