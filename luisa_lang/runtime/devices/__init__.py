"""The kinds of device. Each module or package here is named as its device is, and has a `DRIVER`."""
