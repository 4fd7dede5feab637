"""The search for settings: `distrec tune`."""
