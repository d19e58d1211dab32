"""Trains a network on one worker's rows, alone or together with other workers."""
