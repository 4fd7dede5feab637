"""What the arms of an experiment earned."""
