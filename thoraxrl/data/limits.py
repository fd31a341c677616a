"""The most that we read. Each is well above what real data holds."""

MAX_PIXELS = 80_000_000
MAX_WORDS = 5_000
MAX_CHARACTERS = 20 * MAX_WORDS
MAX_VIEWS = 16
MAX_XML_BYTES = 2**20
MAX_XML_DEPTH = 32


def is_too_long(report: str) -> bool:
    return len(report) > MAX_WORDS and (len(report) > MAX_CHARACTERS or len(report.split()) > MAX_WORDS)
