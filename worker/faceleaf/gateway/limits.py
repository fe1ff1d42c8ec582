"""What one gateway takes. Past a size the answer is 413, and past a rate or a count 429."""

from faceleaf.limits import MAX_RECORD_BYTES

HEAD_BYTES, HEAD_SECONDS = 2**16, 30  # a request's address and headers
BODY_BYTES = MAX_RECORD_BYTES
SIGN_IN_BYTES = 1024
PHOTO_BYTES = 20 * 2**20
PHOTO_PIXELS = 100_000_000
PHOTO_FACES = 256
FORM_PHOTOS = 20
FORM_BYTES = 64 * 2**20
BODY_SECONDS = 120  # for a whole body to arrive
STALLED_SECONDS = 30  # for a caller to take any more of an answer
PHOTO_SECONDS = 120  # to wait for a process that reads photos, and again for it to read a request's

REQUESTS_A_SECOND = 1000  # of one key, by default
FAILURES_AT_ONCE, FAILURES_A_SECOND = 10, 0.2  # wrong keys from one address
SIGN_INS_AT_ONCE, SIGN_INS_A_SECOND = 60, 0.1  # of one key

# At once: in all, and of one key.
REQUESTS = 1024, 256
PHOTO_REQUESTS = 16, 8
STREAMS = 128, 32

SESSION_SECONDS = 12 * 3600
TOPIC_SEARCH_SECONDS = 45  # for one page of a topic's history
GROUPED_FACES = 20_000
GROUPING_SECONDS = 600
