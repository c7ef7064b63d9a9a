from neurun.conformance.testing import conformance_tests

TestConformance = conformance_tests("npu", bit_exact=True)
