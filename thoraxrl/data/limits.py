"""The most that we read. Each is well above what real data holds."""

MAX_PIXELS = 80_000_000
MAX_WORDS = 5_000
MAX_VIEWS = 16
MAX_XML_BYTES = 2**20
MAX_XML_DEPTH = 32
