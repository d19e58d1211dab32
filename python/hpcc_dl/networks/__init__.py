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
