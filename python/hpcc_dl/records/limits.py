"""The largest records that are accepted. docs/data.md and docs/files.md state each."""

FIELDS = 10_000
COLUMNS = 20_000  # of a file, which may have a spreadsheet's 16,384 though most are empty
NAME_LENGTH = 10_000
ROW_BYTES = 64 * 2**20
IMAGE_PIXELS = 80_000_000
CLASSES = 50_000
VOCABULARY = 1_000_000
SEQUENCE_LENGTH = 65_536
HORIZON, SEASON = 2_000, 20_000
