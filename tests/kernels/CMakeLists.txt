sluice_test(kernels_test SOURCES *.cc LIBRARIES sluice_check sluice_cpu sluice_kernels)
