"""The CPU target: kernel text as vector code, and the threads that run it."""
