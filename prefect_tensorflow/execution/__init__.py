"""Runs steps: reuse of stored work, child processes, and progress."""
