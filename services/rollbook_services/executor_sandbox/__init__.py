"""The executor validates programs and verifies answers, in isolation."""
