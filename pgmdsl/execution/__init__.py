"""The resources of one call: options, threads, executors, seeds, memory and cached plans."""
