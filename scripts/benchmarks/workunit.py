"""The whole 20-epoch MLP workunit, from sprayed file to predictions, beside peers' bare scripts."""

import time
from statistics import median

from benchmarks import epochs, works
from ecl.harness.workunits import CHECKOUT, Site

_PEERS = ["Keras, JAX"]  # by far the fastest on this work


def report(site: Site, rounds: int) -> dict[str, list[float]]:
    folder = site.cluster.folder / "arrays"
    folder.mkdir()
    works.write_files(folder)
    epochs.run("ours", "MLP", folder, 2, 0)
    site.spray("mnist")
    # Like the peers, it trains on every row, at float32.
    example, alike = folder / "mlp.ecl", "validationShare := 0, precision := 'float32'"
    program = (CHECKOUT / "examples/mnist_mlp.ecl").read_text()
    in_epochs = "OUTPUT(SUM(trained.history, seconds), NAMED('seconds'));"
    example.write_text(program.replace("seed := seed", alike) + in_epochs)
    site.run(example, epochs=1)  # starts the supervisor, as any earlier workunit would have
    seconds: dict[str, list[float]] = {name: [] for name in ["The workunit", *_PEERS]}
    for _ in range(rounds):
        started = time.perf_counter()
        training = site.run(example)["seconds"]
        seconds["The workunit"].append(time.perf_counter() - started)
        print(f"A workunit of {seconds['The workunit'][-1]:.1f} s, with {training:.1f} s of epochs")
        for peer in _PEERS:
            seconds[peer].append(epochs.run(peer, "MLP", folder, 20, 0)["whole"])
    print("20 epochs        seconds  it / ours")
    for name, found in seconds.items():
        ratio = median(found) / median(seconds["The workunit"])
        print(f"{name:16}{median(found):8.1f}{ratio:11.2f}")
    return seconds
