sluice_test(supervisor_test SOURCES *.cc LIBRARIES sluice_supervisor)
