"""How long anything waits for a broker, in seconds. Stock brokers replace a dead leader after 9 to 12."""

CONNECT = 5.0  # for a new client to reach any broker
CONNECT_ONE = 2.0  # for one broker of several, before another is tried
REQUEST = 5.0  # for one answer, before fresh metadata is fetched
CALL = 18.0  # for a call of `Cluster`, retries included
METADATA_AGE = 5.0  # how soon a group notices added partitions, and an idle producer a new leader
MAX_POLL_INTERVAL = 60.0  # a member that does not poll for this long loses its partitions
