"""Runs a function in several processes that meet on loopback, as a cluster's workers would."""

import gc
import multiprocessing
import os
import sys
import traceback
from contextlib import contextmanager

import torch

from hpcc_dl.cluster.rendezvous import World, listen
from hpcc_dl.errors import DeepLearningError
from making import Log

# The text of a .pth file that lends this environment's packages, but not the checkout, to another.
LENT_PACKAGES = "".join(f"{folder}\n" for folder in sys.path if folder.endswith("site-packages"))


class Failure(str):
    """The message that a process ended with."""


@contextmanager
def started(size, work):
    """Starts `work(place, log)` in each process. Gives them, and a pipe from each."""
    assert not torch.cuda.is_initialized(), "Mark the test gpu(forks=True), and fork before CUDA."
    server_socket, forks = listen("127.0.0.1"), multiprocessing.get_context("fork")
    port, processes, pipes = server_socket.getsockname()[1], [], []

    def live(rank, pipe):
        def abandon(fault):
            pipe.send(Failure(fault))
            os._exit(1)

        gc.freeze()  # or a collection would copy all of pytest's heap, and miss heartbeats
        # This process may have started OpenMP's threads, which a fork cannot use.
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)
        log = Log()
        log.abandon = abandon
        if rank:
            server_socket.close()
        try:
            pipe.send(
                work(World(rank, size, "127.0.0.1", port, None if rank else server_socket), log)
            )
        except DeepLearningError as error:
            abandon(str(error))
        except BaseException:
            abandon(traceback.format_exc())

    try:
        for rank in range(size):
            ours, theirs = forks.Pipe()
            processes.append(forks.Process(target=live, args=(rank, theirs)))
            processes[-1].start()
            theirs.close()
            pipes.append(ours)
        server_socket.close()
        yield processes, pipes
    finally:
        for process in processes:
            process.kill()
            process.join()


def outcome(pipe):
    assert pipe.poll(240), "A worker has hung."
    try:
        return pipe.recv()
    except EOFError:
        return Failure("killed")


def attempt(size, work):
    with started(size, work) as (_, pipes):
        return list(map(outcome, pipes))


def together(size, work):
    """Each process's result, by rank."""
    results = attempt(size, work)
    assert not any(isinstance(result, Failure) for result in results), "\n".join(map(str, results))
    return results
