"""The implementations under test, in `firmware` and `fpga`, and the cache of their builds."""
