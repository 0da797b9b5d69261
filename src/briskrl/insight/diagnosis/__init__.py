"""Why a run isn't learning."""
