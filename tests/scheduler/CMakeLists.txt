sluice_test(scheduler_test
  SOURCES discard_test.cc elastic_test.cc filter_test.cc hybrid_test.cc prefix_cache_test.cc
          property_test.cc resume_test.cc scheduler_test.cc window_test.cc simul*.cc
  LIBRARIES sluice_scheduler)
sluice_test(rank_loop_test
  SOURCES rank_loop_test.cc simul*.cc
  LIBRARIES sluice_rank sluice_engine)
