sluice_library(sluice_supervisor PUBLIC sluice_common PRIVATE PkgConfig::Systemd)
