"""Every kind of environment behind one protocol, which is all that the collector knows."""
