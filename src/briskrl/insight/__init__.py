"""What can be made of a run: a diagnosis, a report, a video and an exported policy."""
