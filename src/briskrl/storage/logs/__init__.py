"""The files that grow as a run goes on."""
