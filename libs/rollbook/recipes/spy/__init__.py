"""SpyRL (arXiv 2607.23802): a hidden spy makes an open-ended task verifiable, with no judge."""
