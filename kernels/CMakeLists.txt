sluice_library(sluice_kernels SOURCES *.cc PUBLIC sluice_common)
