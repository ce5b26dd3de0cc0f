"""Writing to a run. Events from every door pass the run's rules here, on their way to the log's append."""
