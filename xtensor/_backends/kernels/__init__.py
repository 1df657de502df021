"""The kernel generator, and the back end that it gives to any GPU runtime."""
