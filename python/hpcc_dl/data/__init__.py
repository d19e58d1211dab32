"""A worker's encoded rows: where they are held, and how they become batches."""
