"""The categories of ocl's Python warnings, for use with `warnings.filterwarnings`."""


class OclWarning(UserWarning):
    """The call goes on, but its result may not be what was meant."""


class LeakageWarning(OclWarning):
    """The same data are used twice, so a score may be too good."""
