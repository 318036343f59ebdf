"""Computing a run. `workflow` is the method; start reading there."""
