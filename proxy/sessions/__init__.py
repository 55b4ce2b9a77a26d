"""Sessions: who is talking, what they chose, and what has been pinned in their prompts."""
