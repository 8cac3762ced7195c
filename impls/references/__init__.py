"""Reference implementations. Each file needs only its framework, so it can be copied whole.

The initializers also need scales.py, and the modifiers need their framework's renorm.
"""
