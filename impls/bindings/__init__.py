"""Real libraries, in the calling form of each operation. The glue computes nothing itself.

What a library cannot express raises NotImplementedError. Standalone scripts quote these functions,
so they may use only their library.
"""
