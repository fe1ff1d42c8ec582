"""The worker, and the jobs that need both Kafka and Redis."""
