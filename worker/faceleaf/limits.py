"""Hard limits on input, set well above real use. Anything past one is refused with `too_large`."""

MAX_DIM = 4096
MAX_SHARDS = 64
MAX_PARTITIONS = 4096
MAX_K = 1000
MAX_ARRAY = 4096  # messages in one record
MAX_RECORD_BYTES = 1_000_000  # under Kafka's default for a record batch
MAX_NAME = 256  # characters of an id, person, camera, model, or tag key or value
MAX_REF = 2048  # characters
MAX_NOTE = 1000  # characters, with a verdict
MAX_THUMBNAIL_BYTES = 8192
MAX_TAGS = 32
MAX_FILTER_VALUES = 1000
MAX_RULES = 64  # of one gallery
MAX_RULE_VALUES = 64  # cameras or lists in one rule
MAX_MATCHES = 65_536  # the sum of `k` over one array of requests
MAX_COMPARISONS = 10**9  # faces in the gallery × exact searches, over one array of requests
MAX_CAMERAS = 1000  # whose health a gallery keeps
MAX_PAGE = 1000  # entries in one page of a listing
MAX_NESTED_ARRAY = 16_384  # entries of any array or map inside a msgpack record

# The largest number of a vector must lie between these. Floats read in the wrong byte order do not.
SMALLEST_SCALE = 1e-12
LARGEST_SCALE = 1e12

LONGEST_WAIT_MS = 60_000  # a larger `timeout_ms` counts as this
