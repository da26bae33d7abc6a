sluice_test(scheduler_test SOURCES *.cc LIBRARIES sluice_scheduler)
