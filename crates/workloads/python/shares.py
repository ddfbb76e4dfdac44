"""Functions of known cost, 30 frames deep. It prints each one's share of the CPU time in percent,
as it measured it, and then the seconds that all the work took.

usage: shares.py ROUNDS
"""
import sys
import time


def arithmetic():
    total = 0
    for number in range(60000):
        total += number * number % 7


def dictionaries():
    counts = {}
    for number in range(15000):
        key = str(number % 500)
        counts[key] = counts.get(key, 0) + 1


def sorting():
    sorted(range(15000), key=lambda number: number * 7919 % 10007)


def generators():
    sum(number for number in range(15000))


def descend(depth, function):
    return descend(depth - 1, function) if depth else function()


costs = dict.fromkeys([arithmetic, dictionaries, sorting, generators], 0)
began = time.perf_counter()
for _ in range(int(sys.argv[1])):
    for function in costs:
        before = time.thread_time()
        descend(27, function)
        costs[function] += time.thread_time() - before
for function, cost in costs.items():
    print(function.__name__, 100 * cost / sum(costs.values()))
print("seconds", time.perf_counter() - began)
