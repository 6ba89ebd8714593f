"""The sampler turns token ids into token ids, log-probs and a policy version."""
