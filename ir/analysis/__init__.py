"""Facts that are read off the IR, each by one walk."""
