"""Runs each library in a process of its own, and times it while the others are idle."""

import multiprocessing
import os
import statistics
import sys
import time
import traceback
import warnings

import numpy as np

from benchmarks import libraries, loops, models, workloads

BATCH_SECONDS = 0.015
ROUNDS = 7


def sample(library, result):
    """A few thousand of the result's elements."""
    arrays = [
        library.in_order(x).reshape(-1) for x in (result if type(result) is tuple else [result])
    ]
    parts = [library.to_numpy(x[:: x.shape[0] // 2003 + 1]) for x in arrays]
    return np.concatenate(parts).astype(np.float64)


def seconds_per_call(library, call):
    def batch(count):
        start = time.perf_counter()
        for _ in range(count):
            result = library.computed(call())
        library.wait(result)
        return (time.perf_counter() - start) / count

    deadline = time.perf_counter() + 5 * BATCH_SECONDS
    for _ in range(8):  # memory pools settle, and graphs are captured
        if time.perf_counter() < deadline:
            batch(2)
    count = 1
    while count * (estimate := batch(count)) < BATCH_SECONDS:
        count *= 2
    return statistics.median([estimate, *(batch(count) for _ in range(4))])


def serve(name, is_gpu, chosen, connection):
    """Prepare every workload when told to, and then time those that are named."""
    warnings.simplefilter("ignore")
    table = workloads.standard(is_gpu) | workloads.varied(is_gpu) | loops.WORKLOADS
    table |= models.table(is_gpu)
    calls, results = {}, {}
    library = libraries.make(name, is_gpu)
    connection.send(None)
    connection.recv()
    # The steps go first, while nothing is loaded yet and nothing else takes memory.
    for key in sorted(chosen, key=lambda key: (key != "convnet_step", not table[key].trains)):
        try:
            if library.supports(key, table[key]):
                call = library.prepare(table[key])
                start = time.perf_counter()
                library.wait(result := call())
                results[key] = {
                    "first": time.perf_counter() - start,
                    "sample": sample(library, result),
                }
                if table[key].is_half:
                    results[key]["reserved"] = library.reserved_bytes(call)
                    results[key]["sample"] = sample(library, call())  # a loss after three updates
                if key == "convnet_step":
                    results[key]["peak"] = library.peak_bytes(call)
                calls[key] = call
        except Exception:
            print(f"{name} fails at {key}:\n{traceback.format_exc(-4)[-1500:]}", file=sys.stderr)
    connection.send(results)
    while key := connection.recv():
        connection.send(seconds_per_call(library, calls[key]))


def measure(ours, peers, is_gpu, chosen, *, apart=False):
    """With `apart`, each workload has processes of its own, whose memory is then its alone."""
    context, connections = multiprocessing.get_context("spawn"), {}
    for name in (*peers, *ours):
        for keys in [(key,) for key in chosen] if apart else [tuple(chosen)]:
            connections[name, keys], theirs = context.Pipe()
            context.Process(target=serve, args=(name, is_gpu, keys, theirs)).start()
            theirs.close()
    for connection in connections.values():
        connection.recv()  # its library is imported

    results = {name: {} for name in (*peers, *ours)}

    def prepare(*processes):
        start = time.perf_counter()
        for process in processes:
            connections[process].send(None)
        for process in processes:
            results[process[0]] |= connections[process].recv()
        names = ", ".join(dict.fromkeys(name for name, _ in processes))
        print(f"prepared {names} in {time.perf_counter() - start:.0f} s", file=sys.stderr)

    # xtensor's compiler goes first, to find the cache cold, and alone, as it times its candidates.
    has_spare_cores = len(os.sched_getaffinity(0)) >= 8
    compiled = [name for name in ours if name.endswith("compiled")]
    groups = [[each for each in connections if each[0] == name] for name in compiled]
    groups.append([each for each in connections if each[0] not in compiled])
    for group in filter(None, groups):
        for processes in [group] if has_spare_cores else [[each] for each in group]:
            prepare(*processes)
    # The libraries take turns, so that a slow spell of the machine falls on all of them.
    for key in chosen:
        times = {each: [] for each in connections if key in each[1] and key in results[each[0]]}
        is_steady = is_gpu and not key.endswith(("_step", "tiny_add"))  # the host has little part
        for process in list(times) * (1 if is_steady else ROUNDS):
            connections[process].send(key)
            times[process].append(connections[process].recv())
        for (name, _), each in times.items():
            results[name][key]["seconds"] = statistics.median(each)
    for connection in connections.values():
        connection.send(None)
    return results
