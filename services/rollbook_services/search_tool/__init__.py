"""The search tool answers queries from a corpus index or a web search API."""
