"""Keeps runs: the journal, the one saver, the storage folder, and which run is each case's baseline."""
