sluice_library(sluice_scheduler SOURCES *.cc PUBLIC sluice_proto PRIVATE fmt::fmt glog::glog)
add_subdirectory(rank)
