"""What a model predicts: `base.Task` says what a task owns, and each task has a file.

Nothing here imports torch or Keras, because the process that runs TensorFlow reads tasks too.
"""
