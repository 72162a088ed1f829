"""From a parameter file to a folder of results: what each notebook needs trained, and which tables it gets."""
