"""A saved policy in other programs' formats."""
