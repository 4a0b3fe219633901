"""Speed and memory, as ratios to a peer in the same run. Each topic is a module whose `run()` yields rows."""
