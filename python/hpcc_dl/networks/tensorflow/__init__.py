"""Keras networks on TensorFlow, which runs in a process of its own.

One process can have only one Keras backend, and TensorFlow and torch crash beside each other.
`process` and `remote` are the job's end. `__main__` and `hosted` are TensorFlow's.
"""
