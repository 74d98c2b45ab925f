"""The core: model files, shapes, the matcher, passes and verification."""
