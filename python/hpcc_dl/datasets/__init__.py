"""The example data sets: from their publishers' files to logical files on a cluster."""
