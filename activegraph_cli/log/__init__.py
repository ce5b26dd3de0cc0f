"""What an event is, and how runs are appended to, read and verified."""
