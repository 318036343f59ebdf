"""One stream of events, and the listeners that display, time and log it."""
