"""One file for each algorithm: its settings, targets and loss. None knows where it runs."""
