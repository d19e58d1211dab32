"""What a reviewer asks of a trained model, each as a state that workers can merge."""
