"""`distrec doctor`. Each check returns a few words on what it found, or raises an error that says what is wrong."""
