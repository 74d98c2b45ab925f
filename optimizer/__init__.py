"""The core: model files, shapes, the matcher, passes and verification."""

VERSION = "0.1.0"
