"""Python stacks that are known by construction. It needs only built-in modules.

usage: scenes.py WORKLOADS SECONDS SCENE...

It starts once it has read a line. `spin` prints the lines of its callers, as Python has them.
"""
import _functools
import _thread
import posix
import sys
import time

sys.path.insert(0, sys.argv[1])
# A free-threaded build has another ABI.
if "t" not in sys.abiflags:
    from python_relay import relay

SECONDS = float(sys.argv[2])


def spin(seconds=SECONDS):
    frame, lines = sys._getframe(1), []
    while frame:
        lines.append(str(frame.f_lineno))
        frame = frame.f_back
    posix.write(1, (" ".join(lines) + "\n").encode())
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for _ in range(20000): pass  # the hot line


class Hive:
    def __init__(self):
        self.work()

    def work(self):
        def größe():
            spin()

        größe()


class Heir(Hive):
    pass


def methods():
    Heir()


def 蜂():
    spin()


def inner_callback():
    relay(蜂)


def callbacks():
    relay(inner_callback)


def produce():
    yield spin()


def pass_on():
    yield from produce()


def generators():
    for _ in pass_on():
        pass


async def awaited():
    spin()


async def awaiting():
    await awaited()


def coroutines():
    try:
        awaiting().send(None)
    except StopIteration:
        pass


def catch(work):
    try:
        yield
    except KeyError:
        yield work()


def delegate(work):
    yield from catch(work)


def delegate_again(work):
    yield from delegate(work)


def throw(work):
    generator = delegate_again(work)
    next(generator)
    relay(_functools.partial(generator.throw, KeyError))


def throws():
    throw(spin)


def nothing():
    pass


def call_back():
    relay(nothing)


def flicker():
    """Most of its time goes to entering and leaving loops, and linking frames."""
    end = time.thread_time() + 8 * SECONDS
    while time.thread_time() < end:
        for _ in range(100):
            throw(call_back)


def start(function):
    """Runs it in a new thread, and returns a lock that is held until it ends."""
    running = _thread.allocate_lock()
    running.acquire()

    def run():
        function()
        running.release()

    _thread.start_new_thread(run, ())
    return running


def threads():
    start(蜂).acquire()


def forks():
    if posix.fork() == 0:
        spin()
        posix._exit(0)
    posix.wait()


def descend(depth):
    return descend(depth - 1) if depth else spin()


def deep():
    descend(300)


def deep_and_shallow():
    """Prints the seconds that it spent at the top, and at the bottom."""
    spent = [0, 0]

    def burn(side, turns):
        began = time.thread_time()
        for _ in range(turns): pass
        spent[side] += time.thread_time() - began

    def dive(depth):
        return dive(depth - 1) if depth else burn(1, 50000)

    while sum(spent) < 48 * SECONDS:
        dive(900)
        burn(0, 150000)
    print(*spent)


def too_deep():
    sys.setrecursionlimit(3000)
    descend(2000)


def even(function):
    function()


def odd(function):
    function()


def short_lived():
    """Each function is freed before the next is made, which differs only in its name."""
    end, number = time.thread_time() + 4 * SECONDS, 10000
    while time.thread_time() < end:
        name, made = f"made_{number}", {}
        exec(f"def {name}():\n for _ in range(30000): pass", made)
        (odd if number % 2 else even)(made.pop(name))
        number += 1


def rival():
    spin(4 * SECONDS)


def contend():
    for running in [start(rival), start(rival)]:
        running.acquire()  # the join


def idle():
    time.sleep(1000)  # the sleep


def parked():
    start(lambda: relay(idle))
    print("parked", flush=True)
    sys.stdin.readline()


print("ready", flush=True)
sys.stdin.readline()
for scene in sys.argv[3:]:
    globals()[scene]()
