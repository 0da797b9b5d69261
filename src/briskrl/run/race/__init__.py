"""`--algo auto`: several candidates share a run, and its budget goes to whichever leads."""
