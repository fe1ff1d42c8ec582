"""Hard limits on input, set well above real use. Anything past one is refused with `too_large`."""

MAX_DIM = 4096
MAX_SHARDS = 256
MAX_K = 1000
MAX_ARRAY = 4096  # messages in one record
MAX_RECORD_BYTES = 1_000_000  # under Kafka's default for a record batch
MAX_NAME = 256  # characters of an id, person, camera, model, or tag key or value
MAX_REF = 2048  # characters
MAX_TAGS = 32
MAX_FILTER_VALUES = 1000
MAX_MATCHES = 65_536  # the sum of `k` over one array of requests
MAX_PAGE = 1000  # entries in one page of a listing
MAX_TIMEOUT_MS = 300_000
