"""Two one-core workers: their gain on the CNN, and each strategy on a slow link and a slow core."""

import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from statistics import median

COMMAND = Path(sys.executable).with_name("hpcc-dl")
MEGABITS, BAR, CNN_ROWS = 250, 0.97, 12_800
STRATEGIES = {
    "sync": [],
    "sync, 16 bits": ["--compress"],
    **{name: ["--strategy", name] for name in ("local", "elastic", "server")},
}
Prefixes = Sequence[Sequence[str]]


def report(folder: Path, rounds: int) -> None:
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        print("The benchmark of workers is skipped: it needs two cores.")
        return
    get = [COMMAND, "datasets", "get", "mnist", "--to", folder]
    subprocess.run(get, check=True, capture_output=True)
    pinned = [["taskset", "--cpu-list", str(core)] for core in cores]
    (folder / "some").write_bytes((folder / "mnist_train").read_bytes()[: 785 * CNN_ROWS])
    _scaling(folder, pinned, rounds)
    _sharing(folder, cores, rounds)
    with _running(*[[*pinned[1], "sh", "-c", "while :; do :; done"]] * 3):
        _race("Second worker on a quarter of its core", folder, pinned, "127.0.0.1", lambda: 0)
    if os.geteuid():
        print("The slow link is skipped: only root can make it.")
        return
    with _slow_link() as (inside, sent):
        prefixes = [[*space, *core] for space, core in zip(inside, pinned, strict=True)]
        _race(f"A link of {MEGABITS} Mbit/s", folder, prefixes, "10.0.0.1", sent)


def _scaling(folder: Path, pinned: Prefixes, rounds: int) -> None:
    flags = ["some", "--cnn", "32,64", "--roles", "image: pixels[28, 28, 1]", "--epochs", "3"]
    flags += ["--validation-share", "0"]
    # Two runs that never meet show how much two cores can give on this machine.
    ways = {
        "One worker": [pinned[:1]],
        "Two workers": [pinned],
        "Two apart": [pinned[:1], pinned[1:]],
    }
    speeds: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(rounds):
        for name, runs in ways.items():
            with ExitStack() as stack:
                started = [
                    stack.enter_context(_training(folder, run, "127.0.0.1", flags)) for run in runs
                ]
                second = [[speed for _, speed in islice(epochs, 2)][1] for epochs in started]
                speeds[name].append(sum(second))
    print(f"{'The CNN':14}rows/s   least    most  it / one")
    for name, found in speeds.items():
        ratio = median(found) / median(speeds["One worker"])
        print(
            f"{name:12}{median(found):8,.0f}{min(found):8,.0f}{max(found):8,.0f}{ratio:10.2f}",
            flush=True,
        )


def _sharing(folder: Path, cores: list[int], rounds: int) -> None:
    """Jobs that know nothing of each other, on the same two cores."""
    both = [["taskset", "--cpu-list", ",".join(map(str, cores))]]
    flags = ["some", "--mlp", "512,512", "--epochs", "1000", "--validation-share", "0"]
    speeds: dict[int, list[float]] = {jobs: [] for jobs in (1, 2, 4)}
    for jobs in [*speeds] * rounds:
        with ExitStack() as stack:
            trainings = [_training(folder, both, "127.0.0.1", flags) for _ in range(jobs)]
            runs = [stack.enter_context(training) for training in trainings]
            each = [median(speed for _, speed in islice(epochs, 3, 8)) for epochs in runs]
            speeds[jobs].append(sum(each))
    print("\nJobs at once  rows/s in all  it / one")
    for jobs, found in speeds.items():
        print(
            f"{jobs:12}{median(found):15,.0f}{median(found) / median(speeds[1]):10.2f}", flush=True
        )


def _race(title: str, folder: Path, prefixes: Prefixes, host: str, sent: Callable[[], int]) -> None:
    print(f"\n{title:40}seconds to {BAR:.0%}  epochs  sync / it  MB sent")
    first = 0.0
    for name, strategy in STRATEGIES.items():
        flags = ["mnist_train", "--mlp", "512,512", "--epochs", "5", *strategy]
        before, seconds, count = sent(), 0.0, 0
        with _training(folder, prefixes, host, flags) as epochs:
            for accuracy, speed in epochs:
                seconds, count = seconds + 54_000 / speed, count + 1
                if accuracy >= BAR:
                    break
            else:
                if count < 5:
                    raise RuntimeError(f"{name} stopped after {count} epochs.")
                seconds = float("inf")
            megabytes = f"{(sent() - before) / 1e6:9,.0f}" if sent() else ""
        first = first or seconds
        print(f"{name:40}{seconds:14.1f}{count:8}{first / seconds:11.2f}{megabytes}", flush=True)


@contextmanager
def _training(
    folder: Path, prefixes: Prefixes, host: str, flags: Sequence[str]
) -> Iterator[Iterator[tuple[float, float]]]:
    """Gives each epoch's validation accuracy and rows a second, as it ends."""
    (folder / "rendezvous").unlink(missing_ok=True)
    group = [f"WORLD_SIZE={len(prefixes)}", f"MASTER_ADDR={host}", "MASTER_PORT=0"]
    group.append(f"HPCC_DL_RENDEZVOUS={folder / 'rendezvous'}")
    train = [str(COMMAND), "train", *flags, "--layout", "INTEGER1 label; DATA784 image"]
    train += ["--target", "label", "--batch-size", "128", "--out", "model"]
    train += ["--workers", str(len(prefixes))]
    commands = [
        [*prefix, "env", f"--chdir={folder}", f"RANK={rank}", *group, *train]
        for rank, prefix in enumerate(prefixes)
    ]

    def epochs(lines: Iterator[str]) -> Iterator[tuple[float, float]]:
        for line in lines:
            if line.startswith("hpcc-dl:"):
                raise RuntimeError(line)
            if speed := re.search(r"([\d,]+) rows/s", line):
                accuracy = re.search(r"validation accuracy ([\d.]+)", line)
                yield float(accuracy[1]) if accuracy else 0.0, float(speed[1].replace(",", ""))

    with _running(*commands) as (first, *_):
        yield epochs(iter(first.stdout or []))


@contextmanager
def _running(*commands: Sequence[str]) -> Iterator[list[subprocess.Popen[str]]]:
    with ExitStack() as stack:
        started = []
        for command in commands:
            pipe = subprocess.PIPE
            process = subprocess.Popen(command, stdout=pipe, stderr=subprocess.STDOUT, text=True)
            started.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield started


@contextmanager
def _slow_link() -> Iterator[tuple[Prefixes, Callable[[], int]]]:
    """Two network namespaces joined by one link. Gives the way into each, and the bytes so far."""
    hold = ["unshare", "--net", "sh", "-c", "echo; exec sleep infinity"]
    with _running(hold, hold) as holders:
        inside = [["nsenter", "--net", f"--target={holder.pid}"] for holder in holders]
        for holder in holders:
            next(iter(holder.stdout or []))
        joining = f"ip link add link0 type veth peer name link0 netns {holders[1].pid};"
        for end, space in enumerate(inside, 1):
            script = f"""set -e; PATH=$PATH:/usr/sbin:/sbin; {joining if end == 1 else ""}
                ip address add 10.0.0.{end}/24 dev link0; ip link set link0 up; ip link set lo up
                tc qdisc add dev link0 root tbf rate {MEGABITS}mbit burst 128kb latency 50ms"""
            subprocess.run([*space, "sh", "-c", script], check=True)

        def sent() -> int:
            counts = Path(f"/proc/{holders[0].pid}/net/dev").read_text().split("link0:")[1].split()
            return int(counts[0]) + int(counts[8])

        yield inside, sent
