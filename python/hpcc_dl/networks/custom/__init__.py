"""Networks from a user's own Python source.

TensorFlow's process uses this package too, so only `running` and `modules` may import torch.
"""
