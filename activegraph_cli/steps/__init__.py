"""The one mechanism of steps: a call is served from the log, or else it is made and recorded."""
