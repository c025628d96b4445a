"""The gateware, compiled to a native model by CXXRTL, as a source of traces."""
