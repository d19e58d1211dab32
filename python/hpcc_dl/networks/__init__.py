"""From a network's description to something that the training loop can run."""

import os
import sys

# Keras reads these as it is imported. A job moves to its own device later, so that a process that
# has only imported Keras has not touched CUDA and can still fork.
os.environ.update(
    KERAS_BACKEND="torch", KERAS_TORCH_DEVICE="cpu", PYTORCH_NVML_BASED_CUDA_CHECK="1"
)
# By default a thread spins for milliseconds when it has no work, which slows training a hundredfold
# as soon as anything else on the node wants a core.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")
# Keras would import TensorFlow wherever it is installed, which is slow and can crash beside torch.
sys.modules.setdefault("tensorflow", None)  # type: ignore[arg-type]
# Keras and graph.py walk a network by recursion, with up to two calls for each layer.
sys.setrecursionlimit(max(sys.getrecursionlimit(), 3_000))


def use_tensorflow() -> None:
    """Turns all that round, in a process that has not yet imported Keras."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    del sys.modules["tensorflow"]
    sys.meta_path.insert(0, _WithoutTorch())


class _WithoutTorch:
    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "torch":
            raise ModuleNotFoundError("torch cannot be loaded beside TensorFlow.", name=name)
