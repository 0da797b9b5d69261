"""`briskrl tune`: a search over settings, whose leaders are run again on fresh seeds."""
