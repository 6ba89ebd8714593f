"""The solver has the policy play episodes."""
