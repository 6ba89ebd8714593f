"""What every service shares: its gRPC server, its worker loop, its epoch and its shutdown."""
