"""The largest records that are accepted. docs/data.md states each."""

FIELDS = 10_000
ROW_BYTES = 64 * 2**20
IMAGE_PIXELS = 80_000_000
CLASSES = 50_000
VOCABULARY = 1_000_000
SEQUENCE_LENGTH = 65_536
