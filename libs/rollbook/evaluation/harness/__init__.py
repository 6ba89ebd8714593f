"""Programs whose source is sent into the sandbox. They may import only what a program there may."""
