"""Business rules, with one meaning in scoring, evaluation, Python and serving."""
