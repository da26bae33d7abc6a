sluice_test(common_test SOURCES *.cc LIBRARIES sluice_common)
