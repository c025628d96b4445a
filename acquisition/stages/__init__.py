"""XYZ probe stages: the GRBL and Marlin drivers, and the safety rules of docs/probes.md."""
