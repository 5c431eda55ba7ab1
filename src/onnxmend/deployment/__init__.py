"""From a repaired file to the device: the build command, the kit, and what the device sends back."""
