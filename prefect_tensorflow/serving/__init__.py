"""The exported model: its signatures, its published versions, and scoring with it."""
