"""What a picture's or a video's file says by its structure alone: its format, size, orientation and wholeness.

Decoders disagree on each of these, and some refuse a good picture over its metadata. So the core settles them for
every host, before any decoder sees the file.
"""
