"""One package for each kind of device, and the kernel generator that they share."""
