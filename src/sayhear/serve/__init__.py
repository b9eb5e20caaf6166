"""The server: OpenAI's audio routes, a WebSocket for live audio, and a page."""
