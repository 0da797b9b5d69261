"""The manual's tables. Each yields its heading, and then a row for each result that there is."""

from benchmarks.tables import atari, checks, cluster, hardware, headlines, owners, speed, tasks

_TOPICS = (atari, checks, cluster, hardware, headlines, owners, speed, tasks)
TABLES = {table.__name__: table for topic in _TOPICS for table in topic.TABLES}
