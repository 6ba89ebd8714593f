"""The proposer has the policy write tasks."""
