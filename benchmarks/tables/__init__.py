"""The manual's tables. Each yields its heading, and then a row for each result that there is."""

from benchmarks.tables import atari, checks, speed, tasks

TABLES = {
    table.__name__: table for topic in (atari, checks, speed, tasks) for table in topic.TABLES
}
