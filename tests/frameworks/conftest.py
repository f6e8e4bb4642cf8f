"""The frameworks run on the network tests' testbed."""

from launch import box, launcher, quorum_box  # noqa: F401
