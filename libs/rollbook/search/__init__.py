"""The search tool: a corpus index and web search APIs behind one interface."""
