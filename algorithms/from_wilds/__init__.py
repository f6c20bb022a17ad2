"""Running an algorithm file that was written for WILDS, unedited.

`loading` gives such a file the modules that it imports. Its class, the guest, derives from the stand-ins in `bases`,
and a `Hosted` algorithm drives it. Nothing outside this folder knows of WILDS's conventions.
"""
