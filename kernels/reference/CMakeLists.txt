sluice_library(sluice_reference PUBLIC sluice_ops)
# The plain loops over rows are vectorised only at this level.
target_compile_options(sluice_reference PRIVATE $<$<CONFIG:Release>:-O3>)
