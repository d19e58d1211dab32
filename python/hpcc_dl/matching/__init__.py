"""Finding the records that are like a given one: nearest neighbours, and links."""
