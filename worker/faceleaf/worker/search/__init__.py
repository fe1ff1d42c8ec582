"""How a request gets its reply. Start at `RequestHandler.poll` in `requests`."""
