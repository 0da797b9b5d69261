"""All that is checked or chosen before a run writes anything."""
