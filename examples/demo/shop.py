"""Keeps every visit. It runs until it is killed."""

import time

VISITS: list[dict[str, str]] = []


def note_visit(number: int) -> None:
    VISITS.append({"user": f"user {number}"})


for number in range(10**12):
    note_visit(number)
    if number % 100 == 0:
        time.sleep(0.01)
