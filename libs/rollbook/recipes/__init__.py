"""The rules of training: prompts, parsing, rewards and rounds. No I/O while a run plays, and no torch."""
