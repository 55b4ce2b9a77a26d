"""Cache markers for models that cache a prompt only on request.

`plan` selects the action for a request. `head` applies it to the tools and the system prompt. `history`
applies it to the newest messages after rendering, so a moving marker never invalidates the renderer's cache.
"""
