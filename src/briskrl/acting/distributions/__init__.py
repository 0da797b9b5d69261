"""Each action distribution in one file: sampling, log-probability, entropy, gradient and export."""
